#pragma once

#include "libvirt/connection.hpp"

#include <functional>

namespace ctl {

using Environment = std::map<std::string, std::string>;

struct Rollout {
    bool wraps = true; ///< false to take the wrapper out
    bool is_dry_run = false;
    /// The QEMU that a wrapper's link would run in an environment. Throws if there is none.
    std::function<std::string(const std::string&, const Environment&)> real_qemu;
};

/// What became of one copy of a domain's <emulator>.
struct Switch {
    enum class Result { changed, as_wanted, left_alone, failed };

    libvirt::Copy copy = libvirt::Copy::definition;
    Result result = Result::as_wanted;
    std::string from;
    std::string to = {};
    std::string reason = {};
};

struct Switched {
    std::vector<Switch> switches; ///< none for a transient domain
    bool needs_restart = false;
    std::vector<std::string> snapshots; ///< that would undo the change
};

/// Points the domain at this installation's wrapper, or back. Each copy changes atomically and
/// whatever the state of the other, so this can be interrupted and repeated. Throws `Unreachable`.
[[nodiscard]] Switched switch_emulator(libvirt::Connection& connection,
                                       const libvirt::Domain& domain, const Rollout& rollout);

} // namespace ctl
