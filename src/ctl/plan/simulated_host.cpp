#include "ctl/plan/simulated_host.hpp"

#include "plan/make_plan.hpp"
#include "plan/memory/allocation.hpp"
#include "prealloc/system/sizes.hpp"

#include <algorithm>

namespace ctl {

using prealloc::IdSet;
using prealloc::left_after;
using prealloc::PageCounts;
using prealloc::PoolCounts;

namespace {

/// Where a backend of ordinary RAM goes. If QEMU faults it in, the plan does not say; then it is
/// taken to go to those of its nodes that have room.
PageCounts bytes_by_node(const plan::BackendPlan& item, const plan::Facts& facts) {
    PageCounts bytes = item.planned_pages(facts.base_page_size);
    for (auto& [node, count] : bytes) {
        count *= facts.base_page_size;
    }
    const IdSet nodes = plan::usable_nodes(item.binding, facts.host);
    if (bytes.empty() && !nodes.empty()) {
        bytes = plan::spread(item.backend.size, plan::only(facts.room.free_bytes, nodes));
        plan::add_to(bytes, plan::interleaved_counts(
                                item.backend.size - prealloc::total_pages(bytes), nodes));
    }
    return bytes;
}

} // namespace

void enlarge_pools(plan::Ledger& ledger, const PoolCounts& growth) {
    for (const auto& [id, count] : growth) {
        plan::NodePages& pages = ledger.pools[id.page_size].nodes[id.node];
        pages.total += count;
        pages.free += count;
        pages.growable = left_after(pages.growable, count);
    }
}

plan::Plan SimulatedHost::plan(const plan::Inputs& guest) const {
    return plan::make_plan({guest.guest, facts_for(guest), guest.settings});
}

plan::Plan SimulatedHost::plan_with_growth(const plan::Inputs& guest, bool is_unlimited) const {
    plan::Facts facts = facts_for(guest);
    facts.restrictions.why_cannot_grow.clear();
    for (auto& [page_size, pool] : facts.ledger.pools) {
        for (const int node : is_unlimited ? facts.host.memory_nodes() : IdSet{}) {
            pool.nodes[node].growable = (std::uint64_t{1} << 56) / page_size;
        }
    }
    plan::Settings settings = guest.settings;
    settings.grow_pool = true;
    return plan::make_plan({guest.guest, facts, settings});
}

void SimulatedHost::start(const plan::Inputs& guest, const plan::Plan& plan) {
    enlarge_pools(ledger_, plan.growth);
    for (auto [id, count] : plan::pages_taken_by(plan)) {
        plan::PoolPages& pool = ledger_.pools[id.page_size];
        plan::NodePages& pages = pool.nodes[id.node];
        for (std::uint64_t* source : {&pages.free, &pages.stock, &pool.overcommit}) {
            const auto taken = std::min(count, *source);
            *source -= taken;
            count -= taken;
        }
    }
    ledger_.mounts.insert(guest.facts.ledger.mounts.begin(), guest.facts.ledger.mounts.end());
    for (const plan::BackendPlan& item : plan.backends) {
        if (const auto mount = ledger_.mounts.find(item.limited_mount);
            mount != ledger_.mounts.end() && item.backend.reserve) {
            plan::MountLimit& limit = mount->second;
            const auto count = item.pages() - item.present_pages;
            auto& reserved = ledger_.pools[item.page_size].reserved;
            reserved = left_after(reserved, std::min(count, limit.set_aside));
            limit.set_aside = left_after(limit.set_aside, count);
            limit.quota_free = left_after(limit.quota_free, count);
        }
    }
    for (const auto& [id, count] : plan.growth) {
        grown_bytes_[id.node] += count * id.page_size;
    }
    for (const plan::BackendPlan& item : plan.backends) {
        if (item.page_size == 0 && item.is_host_ram && item.is_resident) {
            plan::add_to(resident_bytes_, bytes_by_node(item, facts_for(guest)));
        }
    }
    dedicated_ |= plan.pins.dedicated;
}

plan::Facts SimulatedHost::facts_for(const plan::Inputs& guest) const {
    plan::Facts facts = guest.facts;
    facts.ledger = ledger_;
    facts.ledger.mounts.insert(guest.facts.ledger.mounts.begin(), guest.facts.ledger.mounts.end());
    facts.claimed_cpus |= dedicated_;
    plan::take_from(facts.room.free_bytes, resident_bytes_);
    plan::take_from(facts.room.free_bytes, grown_bytes_);
    return facts;
}

} // namespace ctl
