#pragma once

#include "prealloc/system/sysroot.hpp"

#include <sys/types.h>

namespace prealloc {

struct Mount {
    std::string type;
    std::string point;
    std::string root; ///< the directory of the file system that shows at `point`
    std::string options;
    dev_t device = 0;

    /// The value of `name=value`, empty for a bare `name`, nothing if absent.
    [[nodiscard]] std::optional<std::string> option(std::string_view name) const;
};

/// As the process with that directory sees them.
[[nodiscard]] std::vector<Mount> read_mounts(const Sysroot& root,
                                             const std::string& process = "/proc/self");

/// The mount that holds the absolute, resolved `path`; null if none is listed.
[[nodiscard]] const Mount* mount_holding(const std::vector<Mount>& mounts, std::string_view path);

[[nodiscard]] bool is_within(std::string_view path, std::string_view directory);

} // namespace prealloc
