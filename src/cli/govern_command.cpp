#include "cli/commands.hpp"
#include "config/configuration.hpp"
#include "config/govern_options.hpp"
#include "report/output.hpp"

namespace cli {

int govern_command(const Words& words) {
    const auto arguments = parse_arguments(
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
    steal::GovernorSettings settings;
    config::apply_assignments(config::govern_options(), configuration.govern, settings);
    apply_flags(config::govern_options(), *arguments, settings);
    if (settings.marks.low >= settings.marks.high) {
        throw UsageError("the low mark must be below the high mark; change --low or --high");
    }
    steal::govern(prealloc::Sysroot(arguments->text("sysroot")), settings, report::say);
    return 0;
}

} // namespace cli
