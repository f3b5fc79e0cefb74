#pragma once

#include "libvirt/domain.hpp"

// Several paths may lead to one QEMU, and the configuration may come to name another. So the
// <emulator> that a wrapper replaces is noted outside the definition, as a symbolic link.
namespace libvirt {

/// Empty if there is no note.
[[nodiscard]] std::string noted_original(const Domain& domain, Copy copy);

[[nodiscard]] bool may_note_originals();
/// Throws `prealloc::Error`.
void note_original(const Domain& domain, Copy copy, const std::string& emulator);
void forget_originals(const Domain& domain);

} // namespace libvirt
