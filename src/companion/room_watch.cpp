#include "companion/room_watch.hpp"

#include "prealloc/huge_file.hpp"
#include "prealloc/system/error.hpp"

#include <algorithm>

namespace companion {
namespace {

using prealloc::left_after;

/// By page size, and then by node.
using BytesLeft = std::map<std::uint64_t, prealloc::PageCounts>;

double ratio(std::uint64_t part, std::uint64_t whole) {
    return part >= whole ? 1 : static_cast<double>(part) / static_cast<double>(whole);
}

std::uint64_t workers_in(const prealloc::Crews& crews) {
    std::uint64_t workers = 0;
    for (const auto& [node, crew] : crews) {
        workers += crew.workers;
    }
    return workers;
}

} // namespace

RoomWatch::RoomWatch(Start& start, const QemuProcess& qemu, const Targets& targets)
    : start_(start), qemu_(qemu), demand_(plan::ram_demand_of(start.inputs(), start.outcome.plan)) {
    for (const Target& target : targets) {
        if (target.file && *target.file) {
            files_[target.item->backend.id] = target;
        }
    }
}

/// A shared file knows what it lacks, wherever its holes are and whoever has filled them.
std::optional<std::uint64_t> RoomWatch::missing_in_file(const std::string& id) const {
    const auto found = files_.find(id);
    if (found == files_.end()) {
        return std::nullopt;
    }
    const int file = found->second.file->get();
    return prealloc::missing_bytes(found->second.item->backend.size, prealloc::file_size(file),
                                   prealloc::present_bytes(file));
}

plan::Room count_room(plan::Facts& facts, const QemuProcess& qemu) {
    prealloc::read_free_memory(facts.host.nodes);
    for (auto& [name, path] : facts.paths) {
        if (path.tmpfs_bytes) {
            const auto now = prealloc::examine_path({}, facts.host, path.mount_point);
            path.tmpfs_bytes = now.tmpfs_bytes;
            path.tmpfs_free_bytes = now.tmpfs_free_bytes;
        }
    }
    const std::string process(prealloc::base_name(qemu.directory()));
    return plan::Room(facts.host, prealloc::read_memory_limits({}, facts.host.mounts, process),
                      facts.paths);
}

void RoomWatch::update(const FilledBytes& filled) {
    const plan::Plan& plan = start_.outcome.plan;
    BytesLeft left;
    std::map<std::string, std::uint64_t> untouched;
    std::map<std::string, double> fraction_left;
    std::uint64_t ordinary_bytes = 0;
    for (const plan::BackendPlan& item : plan.backends) {
        if (!item.is_in_place() || (item.page_size != 0 && !item.in_background)) {
            continue;
        }
        prealloc::PageCounts bytes = item.planned_pages(plan.base_page_size);
        std::ranges::for_each(bytes, [&](auto& each) { each.second *= plan.page_size_of(item); });
        if (const auto done = filled.find(item.backend.id); done != filled.end()) {
            plan::take_from(bytes, done->second);
        }
        plan::add_to(left[plan.page_size_of(item)], bytes);
        untouched[item.backend.id] = prealloc::total_pages(bytes);
        fraction_left[item.backend.id] = ratio(prealloc::total_pages(bytes), item.backend.size);
        ordinary_bytes += item.page_size == 0 ? item.backend.size : 0;
    }
    const plan::Room room = ordinary_bytes > 0 ? count_room(start_.facts, qemu_) : plan::Room();
    full_nodes_ = start_.facts.host.memory_nodes() - prealloc::nodes_of(room.free_bytes);

    // Only QEMU's own count has what the guest has touched, and the chunks that are under way. It
    // is read after the room, so that no page counts twice.
    const prealloc::ProcessStatus status = qemu_.status();
    const auto ordinary_left = left_after(ordinary_bytes, status.ordinary_bytes());
    const auto huge_left =
        left_after(plan.qemu_demand().mapped_bytes, status.bytes("HugetlbPages"));
    const double correction =
        ratio(ordinary_left, prealloc::total_pages(left[plan.base_page_size]));
    const plan::RamDemand rest = demand_.scaled([&](const plan::BackendDemand& backend) {
        const auto missing = missing_in_file(backend.id);
        return missing ? ratio(std::min(*missing, untouched[backend.id]), backend.bytes)
                       : fraction_left[backend.id] * correction;
    });

    prealloc::Owed owed{{}, plan::bytes_by_limit(rest, room)};
    for (const auto& [page_size, bytes] : left) {
        const auto most = page_size == plan.base_page_size ? ordinary_left : huge_left;
        for (const auto& [node, count] : plan::spread(most, bytes)) {
            owed.pages[{page_size, node}] = count / page_size;
        }
    }
    if (start_.owed) {
        start_.owed->publish(owed);
    }
    // The page that a worker is zeroing has left the room, and is not yet anybody's.
    const auto under_way =
        filled.empty() ? 0 : workers_in(plan.crews) * plan.transparent_page_size();
    const plan::RamDemand not_begun = rest.scaled(
        [&](const auto& /*backend*/) { return 1 - ratio(under_way, rest.ram_bytes()); });
    if (ordinary_left > 0 && !plan::shortfalls(not_begun, room.with_half_the_margins()).empty()) {
        throw prealloc::Error("the room for its RAM has gone: " +
                                  plan::shortfalls(rest, room).at(0).notice.line(),
                              ENOMEM);
    }
}

} // namespace companion
