#pragma once

#include "companion/qemu_process.hpp"
#include "companion/ram_blocks.hpp"
#include "companion/start.hpp"
#include "plan/memory/ram_demand.hpp"
#include "plan/model/room.hpp"
#include "prealloc/pools/pools.hpp"

namespace companion {

/// The bytes of each backend that are filled, by its id and the node that they were planned for.
using FilledBytes = std::map<std::string, prealloc::PageCounts>;

/// The room under the limits that QEMU has by now. Other starts are not counted: they watch too,
/// and whoever would run out first stops.
[[nodiscard]] plan::Room count_room(plan::Facts& facts, const QemuProcess& qemu);

/// Keeps the count of memory true while a fill goes on, for this start and for the others.
class RoomWatch {
public:
    RoomWatch(Start& start, const QemuProcess& qemu, const Targets& targets);

    /// Tells other launches what is still owed. Throws if the ordinary RAM that is left no longer
    /// fits the nodes, or the limits that QEMU has by now.
    void update(const FilledBytes& filled);

    /// Those that had no room at the last update.
    [[nodiscard]] const prealloc::IdSet& full_nodes() const { return full_nodes_; }

private:
    [[nodiscard]] std::optional<std::uint64_t> missing_in_file(const std::string& id) const;

    Start& start_;
    const QemuProcess& qemu_;
    plan::RamDemand demand_;
    std::map<std::string, Target> files_; ///< by backend
    prealloc::IdSet full_nodes_;
};

} // namespace companion
