#include "cli/serve_command.hpp"
#include "launch/outcome.hpp"
#include "report/output.hpp"
#include "service/server/children.hpp"
#include "service/server/server.hpp"

int main(int argc, char** argv) {
    const std::vector<std::string> words(argv + std::min(argc, 1), argv + argc);
    try {
        if (argc > 0 && std::string_view(argv[0]) == service::keeper_name) {
            service::become_keeper(words);
        } else if (const auto arguments = cli::parse_serve_arguments(words)) {
            service::serve([&] { return cli::read_service_settings(*arguments); }, report::say);
        }
        return 0;
    } catch (const std::exception& error) {
        report::say(error.what());
        return launch::status_refused;
    }
}
