#include "cli/serve_command.hpp"
#include "launch/outcome.hpp"
#include "report/output.hpp"
#include "service/server/keeper.hpp"
#include "service/server/server.hpp"

#include <utility>

int main(int argc, char** argv) {
    const std::vector<std::string> words(argv + std::min(argc, 1), argv + argc);
    try {
        if (service::start_keeper_if_asked(words)) {
            return 0;
        }
        if (const auto arguments = cli::parse_serve_arguments(words)) {
            bool has_read = false;
            service::serve(
                [&] {
                    return cli::read_service_settings(*arguments, std::exchange(has_read, true));
                },
                report::say);
        }
        return 0;
    } catch (const std::exception& error) {
        report::say(error.what());
        return launch::status_refused;
    }
}
