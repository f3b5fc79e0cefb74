#include "launch/unchanged.hpp"

#include "companion/pool_guard.hpp"
#include "plan/memory/allocation.hpp"
#include "qemu/huge_demand.hpp"
#include "survey/restrictions.hpp"
#include "survey/spare_threads.hpp"

#include <algorithm>

namespace launch {
namespace {

struct RoughDemand {
    plan::QemuDemand in_qemu;
    std::uint64_t new_bytes = 0;
    bool is_known = true;
};

RoughDemand rough_demand_of(const qemu::Argv& argv) {
    constexpr auto most = qemu::backend_size_limit;
    const auto demands = qemu::huge_demands(argv);
    if (!demands) {
        return {{most, most}, most, false};
    }
    RoughDemand rough;
    for (const auto& demand : *demands) {
        const auto path = demand.mem_path.empty() ? prealloc::PathFacts{}
                                                  : prealloc::examine_path({}, {}, demand.mem_path);
        if (path.page_size != 0 || path.kind == prealloc::PathFacts::Kind::unusable) {
            const auto present = demand.share ? path.present_pages * path.page_size : 0;
            rough.new_bytes =
                std::min(rough.new_bytes + prealloc::left_after(demand.bytes, present), most);
            rough.in_qemu.mapped_bytes += demand.bytes;
            rough.in_qemu.resident_bytes += demand.prealloc ? demand.bytes : 0;
        }
    }
    return rough;
}

/// Its page sizes are not known, so pages of any size count.
bool could_fit(std::uint64_t bytes, bool with_any_stock) {
    try {
        prealloc::Host host;
        host.pools = prealloc::read_pools({});
        host.self.allowed_nodes = prealloc::read_node_ids({});
        const plan::Ledger ledger =
            with_any_stock ? plan::Ledger(host).with_used_pages_as_stock() : plan::Ledger(host);
        for (const auto& [page_size, pool] : ledger.pools) {
            const auto grant =
                plan::allocate_pages(ledger, host,
                                     {{page_size, prealloc::pages_for(bytes, page_size)}},
                                     plan::Growth::forbidden)
                    .grants.at(0);
            bytes =
                grant.shortage ? prealloc::left_after(bytes, grant.shortage->free * page_size) : 0;
        }
        return bytes == 0 || (with_any_stock && host.pools.empty());
    } catch (const prealloc::Error&) { // a security policy hides the pools
        return with_any_stock;
    }
}

std::vector<prealloc::Descriptor> clear_pools(const qemu::Argv& argv, const RoughDemand& demand,
                                              survey::ServiceSession& service) {
    const auto stock = service.count_stock(warm::Count::glance);
    if (!stock || (demand.is_known && !could_fit(demand.new_bytes, true))) {
        return {};
    }
    warm::Order order{qemu::guest_name(argv)};
    for (const warm::StockEntry& entry : stock->entries) {
        for (const auto& [node, pages] : entry.pages) {
            order.pages_to_free[{entry.page_size, node}] =
                prealloc::pages_for(demand.new_bytes, entry.page_size);
        }
    }
    prealloc::PoolLock lock(prealloc::pools_in(order.pages_to_free));
    auto delivery =
        service.client.deliver(order, [](const prealloc::FillProgress& /*progress*/) {});
    // The line could not be read, so what QEMU needs of its limits is not known either.
    constexpr std::uint64_t ample = 256;
    if (survey::spare_threads(prealloc::read_mounts({}), {}, ample) >= ample) {
        companion::start_pool_guard(lock, demand.in_qemu, argv);
    }
    if (survey::free_descriptors(1, ample).empty()) {
        delivery.lifelines.clear();
    }
    return std::move(delivery.lifelines);
}

} // namespace

std::vector<prealloc::Descriptor>
free_stock_for(const qemu::Argv& argv, survey::ServiceSession& service, const survey::Warn& warn) {
    const RoughDemand demand = rough_demand_of(argv);
    std::vector<prealloc::Descriptor> lifelines;
    for (bool must_ask = demand.new_bytes > 0; must_ask;) {
        try {
            lifelines = clear_pools(argv, demand, service);
        } catch (const warm::Failure& error) {
            service.failure = error;
        }
        must_ask = service.failure && demand.is_known && !could_fit(demand.new_bytes, false) &&
                   could_fit(demand.new_bytes, true) && service.may_recover(warn);
        if (must_ask) {
            service.pause_and_retry();
        }
    }
    return lifelines;
}

} // namespace launch
