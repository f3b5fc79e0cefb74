#include "prealloc/system/helper_process.hpp"

#include "prealloc/system/affinity.hpp"
#include "prealloc/system/child.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/sizes.hpp"
#include "prealloc/system/sysroot.hpp"

#include <algorithm>

#include <sys/prctl.h>
#include <syslog.h>
#include <unistd.h>

namespace prealloc {

void rename_process(const char* name) {
    ::prctl(PR_SET_NAME, name);
    constexpr std::size_t arguments_start = 45;
    const std::string stat = Sysroot().text_or_empty("/proc/self/stat");
    if (const auto end = stat_number(stat, arguments_start + 1)) {
        const auto length = left_after(*end, stat_number(stat, arguments_start).value_or(0));
        std::fill_n(program_invocation_name, length, '\0');
        program_invocation_short_name = program_invocation_name; // syslog's tag
        std::string_view(name).copy(program_invocation_name, left_after(length, 1));
    }
}

void run_detached(const char* name, const std::vector<int>& kept,
                  const std::function<void()>& work) {
    const pid_t go_between = ::fork();
    if (go_between < 0) {
        throw_errno("start", name);
    }
    if (go_between > 0) {
        if (wait_for_child(go_between) != 0) {
            throw Error(std::string("cannot start ") + name);
        }
        return;
    }
    try {
        ::setsid();
        [[maybe_unused]] const int stayed = ::chdir("/");
        silence_standard_streams();
        // An inherited descriptor could keep a guest's pages, or a pipe that someone waits on.
        close_all_but(std::set<int>(kept.begin(), kept.end()));
        rename_process(name);
        give_up_real_time();
        // A second fork, or the process would end as a zombie under QEMU.
        if (const pid_t worker = ::fork(); worker != 0) {
            ::_exit(worker < 0 ? 1 : 0);
        }
        work();
    } catch (const std::exception& error) {
        ::syslog(LOG_DAEMON | LOG_WARNING, "%s: %s", name, error.what());
        ::_exit(1);
    }
    ::_exit(0);
}

} // namespace prealloc
