#include "cli/serve_command.hpp"
#include "launch/outcome.hpp"
#include "report/output.hpp"
#include "service/server/children.hpp"
#include "service/server/server.hpp"
#include <utility>

int main(int argc, char** argv) {
    const std::vector<std::string> words(argv + std::min(argc, 1), argv + argc);
    try {
        if (argc > 0 && std::string_view(argv[0]) == service::keeper_name) {
            service::become_keeper(words);
        } else if (const auto arguments = cli::parse_serve_arguments(words)) {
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
