#pragma once

#include "prealloc/system/sysroot.hpp"

namespace prealloc {

/// A write to sysfs.
struct HostSetting {
    std::string file;
    std::string value;
};

/// What it would take for memory that asks for transparent huge pages, as QEMU's does, to get
/// them. Nothing where it does get them, or the host does not say.
struct SmallPages {
    std::optional<HostSetting> private_memory;
    std::optional<HostSetting> shared_memory; ///< a memfd's, or anonymous
};

[[nodiscard]] SmallPages read_small_pages(const Sysroot& root);

} // namespace prealloc
