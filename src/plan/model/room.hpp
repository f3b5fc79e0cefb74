#pragma once
#include "plan/model/page_counts.hpp"

#include "prealloc/claims/owed_pages.hpp"
#include "prealloc/host/path_facts.hpp"
#include "prealloc/system/sizes.hpp"

namespace plan {

/// What QEMU uses beside its guest's RAM, with one vCPU and a few devices.
inline constexpr std::uint64_t qemus_own_bytes = 128 * prealloc::MiB;

/// Anonymous RAM has its page tables even while it is in huge pages.
[[nodiscard]] constexpr std::uint64_t page_table_bytes(std::uint64_t ram_bytes) {
    return ram_bytes / 512;
}

/// The ordinary memory that a guest may still take. Nothing else estimates that.
struct Room {
    /// A cgroup's limit, or the size of a tmpfs.
    struct Limit {
        std::string name;      ///< its file, or the mount point
        std::uint64_t key = 0; ///< in the register of owed pages
        std::uint64_t size_bytes = 0;
        std::uint64_t used_bytes = 0; ///< with what other starts are owed

        [[nodiscard]] std::uint64_t free_bytes() const {
            return prealloc::left_after(size_bytes, used_bytes);
        }
    };

    PageCounts free_bytes;     ///< by node, after the margin and what other starts are owed
    PageCounts capacity_bytes; ///< all that each node has outside the hugepage pools
    std::vector<Limit> cgroups;
    std::map<std::string, Limit> tmpfs; ///< by mount point

    Room() = default;
    explicit Room(const prealloc::Host& host, const std::vector<prealloc::MemoryLimit>& limits = {},
                  const std::map<std::string, prealloc::PathFacts>& paths = {},
                  const prealloc::Owed& owed = {});

    [[nodiscard]] std::uint64_t free_on(const prealloc::IdSet& nodes) const;
    /// What those nodes could give if nothing else ran there.
    [[nodiscard]] std::uint64_t when_idle(const prealloc::IdSet& nodes) const;
    /// How many whole pages of that size each node could give.
    [[nodiscard]] PageCounts in_pages_of(std::uint64_t page_size) const;
    /// For a fill that has begun, which may use half of each margin before it gives up.
    [[nodiscard]] Room with_half_the_margins() const;
};

} // namespace plan
