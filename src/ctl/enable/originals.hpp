#pragma once

#include "libvirt/domain.hpp"

// Several paths may lead to one QEMU, and the configuration may come to name another. So the
// <emulator> that a wrapper replaces is noted outside the definition, as a symbolic link.
namespace ctl {

/// Empty if there is no note.
[[nodiscard]] std::string noted_original(const libvirt::Domain& domain, libvirt::Copy copy);

[[nodiscard]] bool may_note_originals();
/// Throws `prealloc::Error`.
void note_original(const libvirt::Domain& domain, libvirt::Copy copy, const std::string& emulator);
void forget_originals(const libvirt::Domain& domain);

} // namespace ctl
