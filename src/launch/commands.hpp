#pragma once

#include "config/arguments.hpp"

namespace launch {

/// A command line that asks for a guest to be started.
struct Call {
    config::Arguments arguments;
    bool is_wrapper = false;       ///< we were run under QEMU's name
    bool may_be_a_command = false; ///< its first word may be a mistyped command of ours
};

/// Nothing if it asked only for help or the version. For an operator's command, this process
/// becomes the program that has it.
[[nodiscard]] std::optional<Call> read_call(const config::Words& argv);

/// Throws a refusal that names the command, if a program that was not found is nearly one.
void suggest_command(const Call& call);

} // namespace launch
