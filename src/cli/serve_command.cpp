#include "cli/serve_command.hpp"

#include "cli/commands.hpp"
#include "config/configuration.hpp"
#include "config/service_options.hpp"
#include "launch/program.hpp"

#include <filesystem>

namespace cli {

std::optional<Arguments> parse_serve_arguments(const Words& words) {
    return parse_arguments(
        {"serve [OPTIONS]", "Hold zeroed memory for warm starts, and fill for confined launchers.",
         config::flags_of(config::service_options(),
                          {{"socket", "PATH", "listen here"}, config::config_flag})},
        words);
}

service::Settings read_service_settings(const Arguments& arguments, bool is_reload) {
    // A pipe would read as empty, and so as the defaults.
    if (std::error_code absent;
        is_reload && std::filesystem::is_fifo(arguments.text("config"), absent)) {
        throw config::UsageError(
            "the configuration is a pipe, which can be read only once; use a regular file");
    }
    const config::Configuration configuration =
        config::load_configuration(arguments.text("config"));
    configuration.require_correct();
    service::Settings settings;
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

int serve_command(const Words& words) {
    if (parse_serve_arguments(words)) {
        launch::become_own_program("qemu-prealloc-service", words);
    }
    return 0;
}

} // namespace cli
