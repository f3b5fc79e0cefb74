#include "ctl/govern/command.hpp"

#include "config/arguments.hpp"
#include "config/configuration.hpp"
#include "config/govern_options.hpp"
#include "ctl/govern/governor.hpp"
#include "output/text.hpp"

namespace govern {

int govern_command(const config::Words& words) {
    const auto arguments = config::parse_arguments(
        {"govern [OPTIONS]",
         "In a guest: keep tasks on fewer cores while the host steals much time.",
         config::flags_of(config::govern_options(),
                          {{"sysroot", "DIR", "read DIR/proc/stat, and what DIR has of /sys"},
                           config::config_flag})},
        words);
    if (!arguments) {
        return 0;
    }
    const config::Configuration configuration =
        config::load_configuration(arguments->text("config"));
    configuration.require_correct();
    config::GovernorSettings settings;
    config::apply_assignments(config::govern_options(), configuration.govern, settings);
    config::apply_flags(config::govern_options(), *arguments, settings);
    if (settings.marks.low >= settings.marks.high) {
        throw config::UsageError(
            "the low mark must be below the high mark; change --low or --high");
    }
    run_governor(prealloc::Sysroot(arguments->text("sysroot")), settings, output::say);
    return 0;
}

} // namespace govern
