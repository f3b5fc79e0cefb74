#include "plan/turns.hpp"

#include "plan/allocation.hpp"
#include "prealloc/sizes.hpp"

#include <algorithm>

namespace plan {

using prealloc::left_after;
using prealloc::PoolCounts;

PoolCounts pages_taken_by(const Plan& plan) {
    PoolCounts pages = plan.left_to_qemu;
    for (const BackendPlan& item : plan.backends) {
        for (const auto& [node, count] : item.shares) {
            pages[{item.page_size, node}] += count;
        }
    }
    std::erase_if(pages, [](const auto& entry) { return entry.second == 0; });
    return pages;
}

PageCounts largest_pools(const prealloc::Host& host) {
    PageCounts bytes;
    for (const int node : host.memory_nodes()) {
        const auto total = host.nodes.at(node).total_bytes.value_or(qemu::backend_size_limit);
        bytes[node] = total - std::max(std::min(total / 4, prealloc::GiB), total / 50);
    }
    return bytes;
}

void enlarge_pools(Ledger& ledger, const PoolCounts& growth) {
    for (const auto& [id, count] : growth) {
        NodePages& pages = ledger.pools[id.page_size].nodes[id.node];
        pages.total += count;
        pages.free += count;
        pages.growable = left_after(pages.growable, count);
    }
}

Plan Turns::plan(const Inputs& guest) const {
    return make_plan({guest.guest, facts_for(guest), guest.settings});
}

Plan Turns::plan_with_pools_of(const Inputs& guest, const PageCounts& bytes) const {
    Facts facts = facts_for(guest);
    facts.restrictions.why_cannot_grow.clear();
    for (auto& [page_size, pool] : facts.ledger.pools) {
        for (const int node : facts.host.memory_nodes()) {
            pool.nodes[node].growable =
                left_after(count_on(bytes, node) / page_size, pool.nodes[node].total);
        }
    }
    Settings settings = guest.settings;
    settings.grow_pool = true;
    return make_plan({guest.guest, facts, settings});
}

void Turns::start(const Inputs& guest, const Plan& plan) {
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
            const PageCounts room = only(growth_room(facts_for(guest).host, 1), nodes);
            add_to(ordinary_bytes_, spread(item.backend.size, room));
        }
    }
    dedicated_ |= plan.pins.dedicated;
}

Facts Turns::facts_for(const Inputs& guest) const {
    Facts facts = guest.facts;
    facts.ledger = ledger_;
    facts.ledger.mounts.insert(guest.facts.ledger.mounts.begin(), guest.facts.ledger.mounts.end());
    facts.claimed_cpus |= dedicated_;
    for (const auto& [node, bytes] : ordinary_bytes_) {
        if (auto& spare = facts.host.nodes.at(node).spare_bytes) {
            spare = left_after(*spare, bytes);
        }
    }
    return facts;
}

} // namespace plan
