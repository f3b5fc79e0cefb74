#pragma once

#include "config/govern_options.hpp"
#include "ctl/govern/backoff.hpp"
#include "prealloc/host.hpp"

#include <functional>

// The governor's decisions, apart from all reading and writing.
namespace govern {

using prealloc::IdSet;

/// One CPU's counters from /proc/stat, in ticks.
struct Ticks {
    std::uint64_t steal = 0;
    std::uint64_t total = 0;
};
using CpuTicks = std::map<int, Ticks>;

[[nodiscard]] CpuTicks parse_proc_stat(std::string_view text);

/// The steal on the CPUs `in_use` between two readings. Nothing if they cannot be compared: no time
/// has passed, a counter has gone back, or far more than `expected_ticks` have, as after a pause.
[[nodiscard]] std::optional<double> steal_between(const CpuTicks& before, const CpuTicks& after,
                                                  const IdSet& in_use,
                                                  std::uint64_t expected_ticks);

/// The steal on some CPUs during the last step, if it is known.
using StealOn = std::function<std::optional<double>(const IdSet&)>;

class Policy {
public:
    explicit Policy(const config::Marks& marks) : marks_(marks) {}

    /// The CPUs to keep tasks off next, given those that they are kept off now. Whole cores of
    /// `usable` are taken, one a step: among those with the most steal, from the node with the most
    /// left. One always stays, as does any core with a `needed` CPU. CPUs that have gone offline
    /// are forgotten.
    [[nodiscard]] IdSet next_withheld(const prealloc::Host& host, const IdSet& usable,
                                      const IdSet& needed, const IdSet& withheld,
                                      const StealOn& steal_on);

private:
    config::Marks marks_;
    Backoff backoff_;
};

/// CPUs to keep, so that each of `masks` has one. It prefers those that are not `withheld`.
[[nodiscard]] IdSet cpus_needed_by(std::vector<IdSet> masks, const IdSet& withheld);

} // namespace govern
