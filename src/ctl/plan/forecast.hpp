#pragma once

#include "ctl/plan/fleet.hpp"
#include "ctl/plan/strict_bindings.hpp"
#include "survey/request.hpp"

namespace ctl {

/// One of several domains.
struct Member {
    std::string name;
    std::string uuid;
    std::string start;       ///< the kind of its next start if wrapped; empty if it would fail
    bool is_running = false; ///< its pages are not free in the ledger
    bool is_wrapped = false;
    survey::Request request;
    std::string why_unknown; ///< if it cannot be planned
    std::vector<std::string> notes;
    std::optional<Admission> admission; ///< unless it is running or unknown

    [[nodiscard]] bool fits() const { return is_running || (admission && admission->fits()); }
};

/// One node's ordinary RAM, in bytes.
struct NodeBalance {
    std::uint64_t total = 0;  ///< outside the hugepage pools
    std::uint64_t free = 0;   ///< before the first guest starts
    std::uint64_t wanted = 0; ///< by the guests that take their RAM as they start
    std::uint64_t bound = 0;  ///< strictly, by all guests, running or not
};

/// Where domains share a device, each figure is the largest of those that can run together.
struct Forecast {
    std::vector<Member> members;
    std::map<prealloc::PoolId, PoolBalance> pools;
    std::map<int, NodeBalance> nodes;
    std::map<prealloc::IdSet, CpuShortage> cpu_shortages; ///< by their CPUs
    prealloc::PageCounts excess;                          ///< as in `Fleet`
    std::map<prealloc::IdSet, OverboundNodes> overbound;
    std::map<std::string, std::vector<std::string>> shared_devices; ///< with their domains

    [[nodiscard]] std::size_t misfits() const;
};

/// Plans the starts of those that are not running, one after another, against one ledger.
[[nodiscard]] Forecast forecast(std::vector<Member> members, const std::string& socket,
                                const prealloc::Sysroot& root);

} // namespace ctl
