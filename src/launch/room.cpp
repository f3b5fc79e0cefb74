#include "launch/room.hpp"

#include "launch/pool_keeper.hpp"
#include "launch/restrictions.hpp"
#include "prealloc/path_facts.hpp"
#include "prealloc/sizes.hpp"
#include "qemu/backend.hpp"
#include "qemu/huge_demand.hpp"

#include <algorithm>

namespace launch {
namespace {

using Kind = prealloc::PathFacts::Kind;

constexpr plan::Appetite boundless{qemu::backend_size_limit, 0};

std::uint64_t new_huge_bytes(const qemu::HugeDemand& demand) {
    if (demand.mem_path.empty()) {
        return demand.bytes;
    }
    const auto path = prealloc::examine_path({}, {}, demand.mem_path);
    if (path.page_size == 0) {
        return path.kind == Kind::unusable ? demand.bytes : 0;
    }
    const auto pages = prealloc::pages_for(demand.bytes, path.page_size);
    return prealloc::left_after(pages, demand.share ? path.present_pages : 0) * path.page_size;
}

plan::Appetite appetite_of(const qemu::Argv& argv) {
    const auto demands = qemu::huge_demands(argv);
    if (!demands) {
        return boundless;
    }
    plan::Appetite appetite;
    for (const auto& demand : *demands) {
        auto& bytes = demand.prealloc ? appetite.filled_bytes : appetite.reserved_bytes;
        bytes = std::min(bytes + new_huge_bytes(demand), qemu::backend_size_limit);
    }
    return appetite;
}

/// False if the host would be short even with no stock.
bool could_fit(std::uint64_t bytes) {
    try {
        for (const auto& [page_size, pool] : prealloc::read_pools({})) {
            bytes = prealloc::left_after(bytes, pool.overcommit * page_size);
            for (const auto& [node, pages] : pool.nodes) {
                bytes = prealloc::left_after(bytes, pages.total * page_size);
            }
        }
        return bytes == 0;
    } catch (const prealloc::Error&) { // a security policy hides the pools
        return true;
    }
}

} // namespace

std::vector<prealloc::Descriptor> make_room_for(const qemu::Argv& argv, Supplier& supplier) {
    const plan::Appetite appetite = appetite_of(argv);
    const std::uint64_t bytes = appetite.bytes();
    if (bytes == 0) {
        return {};
    }
    Order order;
    order.guest = qemu::guest_name(argv);
    const auto offer = supplier.offer(order.guest);
    if (!offer || (appetite != boundless && !could_fit(bytes))) {
        return {};
    }
    std::set<prealloc::PoolId> pools;
    for (const auto& [pool, pages] : offer->pages) {
        pools.insert(pool);
        order.room[pool] = prealloc::pages_for(bytes, pool.page_size);
    }
    const prealloc::PoolLock lock(pools);
    Delivery delivery = supplier.deliver(order, [](const prealloc::FillProgress& /*progress*/) {});
    // The line could not be read, so its needs are not known either.
    constexpr std::uint64_t ample = 256;
    if (spare_threads(prealloc::read_mounts({}), {}, ample) == ample) {
        hold_lock_for_qemu(appetite, lock, "");
    }
    return free_descriptors(1, ample).empty() ? std::vector<prealloc::Descriptor>{}
                                              : std::move(delivery.lifelines);
}

} // namespace launch
