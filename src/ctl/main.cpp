// qemu-prealloc-ctl has the commands that an operator types. The launcher executes it.
#include "ctl/bench/command.hpp"
#include "ctl/doctor/command.hpp"
#include "ctl/enable/command.hpp"
#include "ctl/govern/command.hpp"
#include "ctl/history/command.hpp"
#include "ctl/plan/command.hpp"
#include "ctl/status/command.hpp"
#include "ctl/warm/command.hpp"
#include "output/refusal.hpp"
#include "survey/program.hpp"

#include <cstdlib>
#include <map>

int main(int argc, char** argv) {
    const std::map<std::string, int (*)(const config::Words&)> commands{
        {"plan", ctl::plan_command},           {"enable", ctl::enable_command},
        {"disable", ctl::disable_command},     {"status", status::status_command},
        {"history", history::history_command}, {"doctor", doctor::doctor_command},
        {"warm", ctl::warm_command},           {"drain", ctl::drain_command},
        {"bench", bench::bench_command},       {"govern", govern::govern_command}};
    // libvirt's threads may still be running, so nothing static is destroyed.
    std::_Exit(output::exit_status_of([&] {
        if (argc < 2 || !commands.contains(argv[1]) || survey::launcher_path().empty()) {
            throw config::UsageError("qemu-prealloc runs this program; see 'qemu-prealloc --help'");
        }
        return commands.at(argv[1])({argv + 2, argv + argc});
    }));
}
