// qemu-prealloc-service is what `qemu-prealloc serve` executes.
#include "config/arguments.hpp"
#include "output/refusal.hpp"
#include "output/text.hpp"
#include "service/keeper.hpp"
#include "service/server.hpp"

#include <algorithm>
#include <filesystem>
#include <utility>

namespace service {
namespace {

/// Reads the configuration afresh, and throws its first mistake.
config::ServiceSettings read_settings(const config::Arguments& arguments, bool is_reload) {
    // A pipe would read as empty, and so as the defaults.
    if (std::error_code absent;
        is_reload && std::filesystem::is_fifo(arguments.text("config"), absent)) {
        throw config::UsageError(
            "the configuration is a pipe, which can be read only once; use a regular file");
    }
    const config::Configuration configuration =
        config::load_configuration(arguments.text("config"));
    configuration.require_correct();
    config::ServiceSettings settings;
    config::apply_assignments(config::service_options(), configuration.service, settings);
    apply_flags(config::service_options(), arguments, settings);
    settings.socket = socket_of(configuration, arguments);
    settings.keeps_any = configuration.keeps_any_warm();
    for (const config::GuestSection& section : configuration.guests) {
        settings.named_guests.insert(section.pattern);
    }
    settings.kept = [configuration](const std::string& guest) {
        const config::Choices choices = configuration.choices_for(guest);
        const bool is_kept =
            choices.settings.keep_warm && choices.enabled && choices.settings.handover;
        return is_kept ? std::optional(choices.settings) : std::nullopt;
    };
    return settings;
}

int run_service(const config::Words& words) {
    if (start_keeper_if_asked(words)) {
        return 0;
    }
    const auto arguments = config::parse_arguments(
        {"serve [OPTIONS]", "Hold zeroed memory for warm starts, and fill for confined launchers.",
         config::flags_of(config::service_options(),
                          {{"socket", "PATH", "listen here"}, config::config_flag})},
        words);
    if (arguments) {
        bool has_read = false;
        serve([&] { return read_settings(*arguments, std::exchange(has_read, true)); },
              output::say);
    }
    return 0;
}

} // namespace
} // namespace service

int main(int argc, char** argv) {
    return output::exit_status_of([&] {
        return service::run_service({argv + std::min(argc, 1), argv + argc});
    });
}
