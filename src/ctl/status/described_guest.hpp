// A running QEMU's command line is its user's own text. A path in it may lead to a file that blocks
// its reader or that only we may read, and means something else in a container. So no `mem-path`
// of its own is looked at, and its program is never run.
#pragma once

#include "prealloc/host.hpp"
#include "qemu/processes.hpp"

namespace status {

/// A guest to plan in place of the running one, as it was before the launcher changed its line.
/// Each `mem-path` becomes a mount of this host that has the same kind of pages.
/// Nothing if its command line cannot be read.
[[nodiscard]] std::optional<qemu::Guest> guest_to_plan(const prealloc::Host& host,
                                                       const qemu::Process& process);

/// A command line with the name, the vCPU count and the RAM of such a guest, and no other text of
/// its own. `program` is its first word.
[[nodiscard]] qemu::Argv memory_layout_line(const std::string& program, const qemu::Guest& guest);

} // namespace status
