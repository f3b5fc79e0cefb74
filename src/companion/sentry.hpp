// What happens when the companion itself is killed.
#pragma once

#include "prealloc/system/descriptor.hpp"

#include <functional>

namespace companion {

/// A companion that is killed takes a held QEMU with it, and cannot say so. This child does.
class Sentry {
public:
    /// Where no process can be made, there is no sentry.
    explicit Sentry(const std::function<void()>& last_words);
    Sentry(const Sentry&) = delete;
    Sentry& operator=(const Sentry&) = delete;
    /// Ends it in silence.
    ~Sentry();

private:
    pid_t pid_ = -1;
    prealloc::Descriptor sign_of_life_;
};

/// Makes this process the out-of-memory killer's first choice, for as long as it exists. If the
/// killer took QEMU, a worker in mid-touch would keep its memory, and a neighbour would be next.
class FirstToBeKilled {
public:
    FirstToBeKilled();
    FirstToBeKilled(const FirstToBeKilled&) = delete;
    FirstToBeKilled& operator=(const FirstToBeKilled&) = delete;
    ~FirstToBeKilled();

private:
    std::string before_;
};

} // namespace companion
