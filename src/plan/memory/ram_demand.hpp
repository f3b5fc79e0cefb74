#pragma once

#include "plan/model/notice.hpp"
#include "plan/model/plan.hpp"
#include "plan/model/room.hpp"

#include <functional>

namespace plan {

/// The ordinary memory that one backend is yet to take.
struct BackendDemand {
    std::string id;
    std::uint64_t bytes = 0;
    IdSet nodes;       ///< those that it may go to
    std::string tmpfs; ///< the mount point, if its file is on one
    std::uint64_t tmpfs_bytes = 0;
};

/// All that a start takes out of the `Room`.
struct RamDemand {
    std::vector<BackendDemand> backends;
    IdSet allowed_nodes;
    std::uint64_t qemus_bytes = 0;  ///< without page tables
    std::uint64_t table_copies = 1; ///< an IOMMU has page tables of its own

    /// With page tables and QEMU's own memory.
    [[nodiscard]] std::uint64_t total_bytes() const;
    /// The backends alone.
    [[nodiscard]] std::uint64_t ram_bytes() const;
    /// What is left of it once each backend has only `fraction_left` of its memory to take.
    [[nodiscard]] RamDemand
    scaled(const std::function<double(const BackendDemand&)>& fraction_left) const;
};

/// Of the backends that are resident from the start, or that we bind.
[[nodiscard]] RamDemand ram_demand_of(const Inputs& inputs, const Plan& plan);

/// A node or a limit with too little room.
struct Shortfall {
    Notice notice;
    bool exceeds_capacity = false; ///< its nodes could never give that much
};

/// None if the demand fits.
[[nodiscard]] std::vector<Shortfall> shortfalls(const RamDemand& demand, const Room& room);

/// The demand's part of each limit, by its key in the register of owed pages.
[[nodiscard]] std::map<std::uint64_t, std::uint64_t> bytes_by_limit(const RamDemand& demand,
                                                                    const Room& room);

/// What the guest's own hugepages leave of the room.
[[nodiscard]] Room room_after_hugepages(const Facts& facts, const Plan& plan);

} // namespace plan
