#pragma once

#include "prealloc/system/id_set.hpp"

#include <cstdint>
#include <map>

namespace govern {

/// When a core that is out may be tried again. Time is counted in steps that had a reading.
///
/// Steal is time for which a vCPU wanted to run and could not. A core that is out is idle, and so
/// shows next to none however busy its host CPU is. The only way to learn that contention has ended
/// is to give the core back, and each time that proves wrong, the next try comes later.
class Backoff {
public:
    static constexpr std::uint64_t first_wait = 15;
    static constexpr std::uint64_t longest_wait = 240;
    /// A give-back was wrong if a core has to be taken within this many steps.
    static constexpr std::uint64_t trial = 30;
    /// High steal that no further core can ease is borne for at least this many steps.
    static constexpr std::uint64_t shortest_impasse = 60;

    /// Begins a step. `at_impasse`: steal is high, and there is no core to take.
    void count_step(bool at_impasse);

    /// `withheld` includes `core`. It `stood_out` if another core had little steal: then the fault
    /// is its own, and low steal from now on says nothing about it.
    void took(const prealloc::IdSet& core, const prealloc::IdSet& withheld, bool stood_out);
    void gave_back() { trial_ends_ = now_ + trial; }

    [[nodiscard]] bool is_due(const prealloc::IdSet& core) const;
    /// Cores are given back in the order of this. Those that had the most steal come last, and in
    /// rotation, or one that is always contended would keep the rest out. At an impasse, that
    /// applies to all cores.
    [[nodiscard]] std::uint64_t rank_of(const prealloc::IdSet& core) const;
    /// Whether to try a core despite high steal, as the contention may have moved to those left.
    [[nodiscard]] bool is_impasse_long() const;

private:
    struct Record {
        std::uint64_t taken = 0;
        std::uint64_t due = 0;
        bool stood_out = false;
    };

    std::uint64_t now_ = 0;
    std::uint64_t wait_ = 0;
    std::uint64_t trial_ends_ = 0; ///< 0 if no give-back is on trial
    std::uint64_t impasse_ = 0;
    std::map<int, Record> records_; ///< by CPU
};

} // namespace govern
