#pragma once

#include <sys/types.h>

#include <stdexcept>

namespace bench {

class Interrupted : public std::runtime_error {
public:
    explicit Interrupted(int number) : std::runtime_error("interrupted"), signal(number) {}
    int signal;
};

/// From now on, Ctrl-C makes `check_interrupt` throw, so that destructors restore the host.
void catch_interrupts();
void check_interrupt();

/// Names the one process that Ctrl-C also kills, which ends any wait for it; 0 for none.
void kill_on_interrupt(pid_t child);

} // namespace bench
