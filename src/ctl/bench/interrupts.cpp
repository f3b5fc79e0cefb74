#include "ctl/bench/interrupts.hpp"

#include <atomic>
#include <csignal>

namespace bench {
namespace {

std::atomic<int> caught_signal = 0;
std::atomic<pid_t> newest_child = 0;

void on_interrupt(int signal) {
    caught_signal = signal;
    if (const pid_t child = newest_child; child > 0) {
        ::kill(child, SIGKILL);
    }
}

} // namespace

void catch_interrupts() {
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
        static_cast<void>(std::signal(signal, on_interrupt));
    }
}

void check_interrupt() {
    if (caught_signal != 0) {
        throw Interrupted(caught_signal);
    }
}

void kill_on_interrupt(pid_t child) {
    newest_child = child;
}

} // namespace bench
