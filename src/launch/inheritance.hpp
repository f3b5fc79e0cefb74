#pragma once

#include "launch/process_state.hpp"
#include "prealloc/system/descriptor.hpp"
#include "qemu/command_line.hpp"

namespace launch {

/// The descriptors that QEMU inherits from us.
struct Inheritance {
    std::map<int, prealloc::Descriptor> numbered; ///< by the number that the command line names
    std::vector<prealloc::Descriptor> unnumbered; ///< need only stay open while QEMU lives
    prealloc::Descriptor tracer; ///< leads to the companion, if that traces us; not inherited

    void add(std::vector<prealloc::Descriptor> files) {
        std::move(files.begin(), files.end(), std::back_inserter(unnumbered));
    }
};

/// Becomes `program`. Throws a `Refusal` if that cannot be run at all, and `prealloc::Error` if it
/// cannot be run so; the companion has then let go, and nothing of `inheritance` is left.
[[noreturn]] void become(const std::string& program, const qemu::Argv& argv,
                         Inheritance inheritance, const ProcessState& state);

} // namespace launch
