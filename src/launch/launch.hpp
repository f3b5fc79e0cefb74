#pragma once

#include "launch/process_state.hpp"
#include "launch/reporter.hpp"

namespace launch {

struct Request {
    std::string program; ///< the file to execute
    qemu::Argv argv;
    plan::Settings settings;
    std::string why_disabled; ///< if set, QEMU is started unchanged
    std::string socket;       ///< the service's
};

/// Prepares the guest's memory and becomes QEMU. Throws a `Refusal` if QEMU is not started.
[[noreturn]] void run(const Request& request, const ProcessState& state, Reporter& reporter);

/// The plan that `run` would start from. It changes nothing.
[[nodiscard]] plan::Plan preview(const Request& request, const prealloc::Sysroot& root);

} // namespace launch
