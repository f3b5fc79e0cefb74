#include "ctl/plan/simulated_host.hpp"

#include "plan/make_plan.hpp"
#include "plan/memory/allocation.hpp"
#include "prealloc/system/sizes.hpp"

#include <algorithm>

namespace plan {

using prealloc::left_after;
using prealloc::PoolCounts;

void enlarge_pools(Ledger& ledger, const PoolCounts& growth) {
    for (const auto& [id, count] : growth) {
        NodePages& pages = ledger.pools[id.page_size].nodes[id.node];
        pages.total += count;
        pages.free += count;
        pages.growable = left_after(pages.growable, count);
    }
}

Plan SimulatedHost::plan(const Inputs& guest) const {
    return make_plan({guest.guest, facts_for(guest), guest.settings});
}

Plan SimulatedHost::plan_with_growth(const Inputs& guest, bool is_unlimited) const {
    Facts facts = facts_for(guest);
    facts.restrictions.why_cannot_grow.clear();
    for (auto& [page_size, pool] : facts.ledger.pools) {
        for (const int node : is_unlimited ? facts.host.memory_nodes() : IdSet{}) {
            pool.nodes[node].growable = (std::uint64_t{1} << 56) / page_size;
        }
    }
    Settings settings = guest.settings;
    settings.grow_pool = true;
    return make_plan({guest.guest, facts, settings});
}

void SimulatedHost::start(const Inputs& guest, const Plan& plan) {
    enlarge_pools(ledger_, plan.growth);
    for (auto [id, count] : pages_taken_by(plan)) {
        PoolPages& pool = ledger_.pools[id.page_size];
        NodePages& pages = pool.nodes[id.node];
        for (std::uint64_t* source : {&pages.free, &pages.stock, &pool.overcommit}) {
            const auto taken = std::min(count, *source);
            *source -= taken;
            count -= taken;
        }
    }
    ledger_.mounts.insert(guest.facts.ledger.mounts.begin(), guest.facts.ledger.mounts.end());
    for (const BackendPlan& item : plan.backends) {
        if (const auto mount = ledger_.mounts.find(item.limited_mount);
            mount != ledger_.mounts.end() && item.backend.reserve) {
            MountLimit& limit = mount->second;
            const auto count = item.pages() - item.present_pages;
            auto& reserved = ledger_.pools[item.page_size].reserved;
            reserved = left_after(reserved, std::min(count, limit.set_aside));
            limit.set_aside = left_after(limit.set_aside, count);
            limit.quota_free = left_after(limit.quota_free, count);
        }
    }
    for (const auto& [id, count] : plan.growth) {
        ordinary_bytes_[id.node] += count * id.page_size;
    }
    for (const BackendPlan& item : plan.backends) {
        const IdSet nodes = usable_nodes(item.binding, guest.facts.host);
        if (item.page_size == 0 && item.is_resident && !nodes.empty()) {
            const PageCounts room = only(facts_for(guest).room.free_bytes, nodes);
            add_to(ordinary_bytes_, spread(item.backend.size, room));
        }
    }
    dedicated_ |= plan.pins.dedicated;
}

Facts SimulatedHost::facts_for(const Inputs& guest) const {
    Facts facts = guest.facts;
    facts.ledger = ledger_;
    facts.ledger.mounts.insert(guest.facts.ledger.mounts.begin(), guest.facts.ledger.mounts.end());
    facts.claimed_cpus |= dedicated_;
    take_from(facts.room.free_bytes, ordinary_bytes_);
    return facts;
}

} // namespace plan
