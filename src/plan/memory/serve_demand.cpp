// A demand takes pool pages as its policy says, then pages that the pool is grown by, then
// overcommitted ones, and is last held against the limits that know nothing of nodes.
#include "plan/memory/serve_demand.hpp"

#include "plan/model/room.hpp"
#include "prealloc/system/sizes.hpp"

#include <algorithm>

namespace plan {
namespace {

using prealloc::left_after;
using prealloc::Policy;
using prealloc::total_pages;
using Cause = Shortage::Cause;

/// One demand's attempt to get its pages out of a budget.
class Attempt {
public:
    Attempt(const Ledger& ledger, const prealloc::Host& host, const PageDemand& demand,
            Budget& budget)
        : ledger_(ledger), host_(host), demand_(demand), budget_(budget),
          nodes_(usable_nodes(demand.binding, host)) {}

    Grant run(std::size_t index) {
        if (nodes_.empty()) {
            return refuse({Cause::unusable_nodes, demand_.binding.nodes});
        }
        const bool bound = demand_.binding.mode == Policy::bind;
        grant_.spill_nodes = bound ? nodes_ : host_.self.allowed_nodes;
        take_by_policy();
        if (missing() > budget_.overcommit) {
            return refuse({Cause::nodes, grant_.spill_nodes, pool_pages_});
        }
        const auto from_pool = demand_.pages - missing();
        overcommit(missing());
        add_to(grant_.shares, interleaved_counts(missing(), nodes_));
        for (const auto& shortage : {charge_host(from_pool), charge_cgroups(), charge_mount()}) {
            if (shortage) {
                return refuse(*shortage);
            }
        }
        if (bound && pool_pages_ == demand_.pages) {
            budget_.movable.push_back({index, nodes_, grant_.shares});
        }
        return grant_;
    }

private:
    static Grant refuse(Shortage shortage) { return {{}, {}, false, std::move(shortage)}; }

    [[nodiscard]] std::uint64_t missing() const {
        return demand_.pages - total_pages(grant_.shares);
    }

    void took(const PageCounts& pages) {
        add_to(grant_.shares, pages);
        pool_pages_ += total_pages(pages);
    }

    void grow(std::uint64_t pages, const IdSet& nodes) {
        add_to(grant_.shares, budget_.grow(pages, nodes, grant_.shares));
    }

    void take_nearest(const IdSet& candidates) {
        took(budget_.take_in_order(missing(), host_.by_distance(nodes_, candidates)));
    }

    void take_by_policy() {
        if (demand_.binding.mode == Policy::none) {
            nodes_ = (demand_.home & nodes_).empty() ? nodes_ : demand_.home & nodes_;
        } else if (demand_.binding.mode == Policy::interleave) {
            for (const auto& [node, pages] : interleaved_counts(demand_.pages, nodes_)) {
                took(budget_.take_evenly(pages, {node}));
                grow(pages - count_on(grant_.shares, node), {node});
            }
        } else if (demand_.binding.mode == Policy::bind) {
            budget_.free_pages_on(
                left_after(demand_.pages, total_pages(only(budget_.free, nodes_))), nodes_);
        }
        took(budget_.take_evenly(missing(), nodes_));
        grow(missing(), nodes_);
        take_nearest(grant_.spill_nodes);
        if (demand_.binding.mode == Policy::none) {
            for (const int node : host_.by_distance(nodes_, grant_.spill_nodes)) {
                grow(missing(), {node});
            }
        }
    }

    void overcommit(std::uint64_t pages) {
        budget_.overcommit -= pages;
        grant_.overcommits = grant_.overcommits || pages > 0;
    }

    [[nodiscard]] IdSet granted_nodes() const {
        return grant_.shares.empty() ? nodes_ : prealloc::nodes_of(grant_.shares);
    }

    std::optional<Shortage> charge_host(std::uint64_t pages) {
        if (demand_.may_hold_reservation) {
            return std::nullopt;
        }
        if (!demand_.mount.empty()) {
            pages = left_after(pages, left_after(ledger_.mounts.at(demand_.mount).set_aside,
                                                 budget_.spent[demand_.mount]));
        }
        const auto free = budget_.unreserved;
        const auto surely_free = left_after(free, ledger_.pools.at(demand_.page_size).in_doubt);
        budget_.grow(left_after(pages, surely_free), prealloc::nodes_of(grant_.shares), {});
        const auto excess = left_after(pages, budget_.unreserved);
        if (excess > budget_.overcommit) {
            return Shortage{Cause::reservations, granted_nodes(),
                            std::min(free, demand_.pages - 1)};
        }
        overcommit(excess);
        budget_.unreserved = left_after(budget_.unreserved, pages);
        return std::nullopt;
    }

    std::optional<Shortage> charge(Cause cause, const std::string& account, std::uint64_t allowance,
                                   std::uint64_t limit_bytes) {
        const auto free = left_after(allowance, budget_.spent[account]);
        budget_.spent[account] += demand_.pages;
        return free < demand_.pages
                   ? std::optional(Shortage{cause, granted_nodes(), free, account, limit_bytes})
                   : std::nullopt;
    }

    std::optional<Shortage> charge_cgroups() {
        // QEMU's own memory comes out of memory.max too, and a fill of our own accord must leave it
        // some.
        const auto qemus_share = prealloc::pages_for(
            qemus_own_bytes + page_table_bytes(demand_.pages * demand_.page_size),
            demand_.page_size);
        for (const auto& limit : ledger_.cgroup_limits) {
            if (limit.page_size != demand_.page_size ||
                (limit.on_reservations && demand_.may_hold_reservation)) {
                continue;
            }
            const bool is_shared =
                demand_.need != PageDemand::Need::certain && limit.file.ends_with("/memory.max");
            if (auto shortage = charge(Cause::cgroup, limit.file,
                                       left_after(limit.free_pages(), is_shared ? qemus_share : 0),
                                       limit.limit_bytes)) {
                return shortage;
            }
        }
        return std::nullopt;
    }

    std::optional<Shortage> charge_mount() {
        if (demand_.mount.empty() || demand_.may_hold_reservation) {
            return std::nullopt;
        }
        const MountLimit& mount = ledger_.mounts.at(demand_.mount);
        return charge(Cause::mount, demand_.mount, mount.quota ? mount.quota_free : UINT64_MAX,
                      mount.quota.value_or(0) * demand_.page_size);
    }

    const Ledger& ledger_;
    const prealloc::Host& host_;
    const PageDemand& demand_;

    Budget& budget_;
    IdSet nodes_;
    Grant grant_;
    std::uint64_t pool_pages_ = 0; ///< of the shares, those that the pools hold already
};

} // namespace

Grant serve_demand(const Ledger& ledger, const prealloc::Host& host, const PageDemand& demand,
                   std::size_t index, Budget& budget) {
    if (demand.need == PageDemand::Need::leftover) {
        Grant grant;
        grant.shares = budget.take_evenly(demand.pages, usable_nodes(demand.binding, host));
        budget.unreserved = left_after(budget.unreserved, total_pages(grant.shares));
        return grant;
    }
    return Attempt(ledger, host, demand, budget).run(index);
}

} // namespace plan
