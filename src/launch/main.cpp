// The launcher. It starts QEMU, and hands every other command to a program of its own.
#include "launch/steps.hpp"
#include "output/refusal.hpp"

namespace launch {
namespace {

[[noreturn]] void start_guest(const Call& call, Launch& launch) {
    read_settings(call, launch);
    try {
        survey_host(launch);
        lock_pools(launch);
        make_plan(launch);
        grow_pools(launch);
        take_stock(launch);
        fill_files(launch);
        hand_over(launch);
        start_companion(launch);
        become_qemu(launch);
    } catch (const std::exception&) {
        fall_back(launch, std::current_exception());
    }
}

} // namespace
} // namespace launch

int main(int argc, char** argv) {
    return output::exit_status_of([&] {
        const auto call =
            launch::read_call(argc > 0 ? config::Words(argv, argv + argc) : config::Words{""});
        if (!call) {
            return 0;
        }
        launch::Launch launch(*call);
        try {
            launch::start_guest(*call, launch);
        } catch (const std::exception& error) {
            launch.report.refused(error.what());
            throw;
        }
    });
}
