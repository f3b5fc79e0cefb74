// A backend takes pool pages as its policy says, then pages that the pool is grown by, then
// overcommitted ones, and is last held against the limits that know nothing of nodes.

#include "plan/draw.hpp"

#include "plan/extents.hpp"
#include "plan/node_choice.hpp"
#include "prealloc/sizes.hpp"

#include <algorithm>

namespace plan {
namespace {

using prealloc::left_after;
using prealloc::Policy;
using prealloc::total_pages;

/// One backend's attempt to draw on a budget.
class Draw {
public:
    Draw(const Inputs& inputs, const Cure& cure, const std::vector<BackendPlan>& backends,
         BackendPlan& item, Budget& budget)
        : inputs_(inputs), cure_(cure), host_(inputs.facts.host), backends_(backends), item_(item),
          budget_(budget), nodes_(usable_nodes(item, host_)),
          needed_(item.pages() - item.present_pages) {}

    /// Returns what is short, or nothing.
    std::string run(std::size_t index) {
        if (nodes_.empty()) {
            return Shortage(inputs_, cure_, item_, item_.binding.nodes).unusable_nodes();
        }
        const bool bound = item_.binding.mode == Policy::bind;
        item_.spill_nodes = bound ? nodes_ : host_.self.allowed_nodes;
        // The kernel holds a reservation against the caller's own policy, not the backend's.
        item_.reserves = host_.self.policy.mode != Policy::bind;
        take_by_policy();
        if (missing() > budget_.overcommit) {
            return Shortage(inputs_, cure_, item_, item_.spill_nodes).on_nodes(pool_pages_);
        }
        const auto from_pool = needed_ - missing();
        overcommit(missing());
        add_to(item_.shares, interleaved_counts(missing(), nodes_));

        std::string shortage = charge_host(from_pool);
        shortage = shortage.empty() ? charge_cgroups() : shortage;
        shortage = shortage.empty() ? charge_mount() : shortage;
        if (bound && pool_pages_ == needed_) {
            budget_.movable.push_back({index, nodes_, item_.shares});
        }
        return shortage;
    }

private:
    [[nodiscard]] std::uint64_t missing() const { return needed_ - total_pages(item_.shares); }

    void took(const PageCounts& pages) {
        add_to(item_.shares, pages);
        pool_pages_ += total_pages(pages);
    }

    void grow(std::uint64_t pages, const IdSet& nodes) {
        add_to(item_.shares, budget_.grow(pages, nodes, item_.shares));
    }

    void take_by_policy() {
        if (item_.binding.mode == Policy::none) {
            take_unbound();
        }
        if (item_.binding.mode == Policy::interleave) {
            for (const auto& [node, pages] : interleaved_counts(needed_, nodes_)) {
                took(budget_.take_evenly(pages, {node}));
                grow(pages - count_on(item_.shares, node), {node});
            }
        } else if (item_.binding.mode == Policy::bind) {
            budget_.make_room(left_after(needed_, total_pages(only(budget_.free, nodes_))), nodes_);
        }
        took(budget_.take_evenly(missing(), nodes_));
        grow(missing(), nodes_);
        took(budget_.take_in_order(missing(), host_.by_distance(nodes_, item_.spill_nodes)));
        if (item_.binding.mode == Policy::none) {
            for (const int node : host_.by_distance(nodes_, item_.spill_nodes)) {
                grow(missing(), {node});
            }
        }
    }

    /// As the kernel would: next to the CPUs first, and further away only what does not fit there.
    void take_unbound() {
        if (const IdSet favoured = item_.favoured_nodes & nodes_; !favoured.empty()) {
            nodes_ = favoured;
            return;
        }
        const bool pools_suffice = total_pages(only(budget_.free, nodes_)) >= needed_;
        PageCounts pages = budget_.free;
        if (!pools_suffice) {
            add_to(pages,
                   budget_.overcommit > 0 ? growth_room(host_, item_.page_size) : budget_.growable);
        }
        nodes_ = fewest_nodes(pages);
        if (pools_suffice) {
            took(budget_.take_evenly(missing(), nodes_));
            took(budget_.take_in_order(missing(), host_.by_distance(nodes_, item_.spill_nodes)));
        }
    }

    /// Of the nodes whose memory is next to QEMU's CPUs, the fewest that hold the whole guest node.
    [[nodiscard]] IdSet fewest_nodes(const PageCounts& pages) const {
        IdSet near;
        for (const int node : host_.nodes_with(host_.self.cpu_mask)) {
            near.insert(host_.by_distance({node}, nodes_).front());
        }
        near = near.empty() ? nodes_ : near;
        IdSet placed;
        std::uint64_t unplaced = 0;
        for (const BackendPlan& other : backends_) {
            if (other.backend.is_guest_ram() &&
                other.backend.guest_node == item_.backend.guest_node) {
                const IdSet home = (other.shares.empty() ? other.binding.nodes
                                                         : prealloc::nodes_of(other.shares)) &
                                   nodes_;
                placed |= home;
                unplaced += home.empty() && other.page_size == item_.page_size
                                ? other.pages() - other.present_pages
                                : 0;
            }
        }
        const IdSet devices = inputs_.facts.device_nodes_under(item_.backend.guest_node);
        const IdSet& favoured = devices.empty() ? inputs_.facts.favoured_nodes() : devices;
        for (const IdSet& candidates : {placed, near}) {
            // A guest node is split only if no single host node holds it.
            for (const auto wanted : {std::max(unplaced, needed_), needed_}) {
                const auto homes =
                    choose_nodes(host_, candidates, placed.empty() ? favoured : placed,
                                 {{{item_.page_size, wanted}}}, {{item_.page_size, pages}});
                if (homes && (wanted == needed_ || homes->front().size() == 1)) {
                    return homes->front();
                }
            }
        }
        return near;
    }

    void overcommit(std::uint64_t pages) {
        budget_.overcommit -= pages;
        item_.reserves = item_.reserves && pages == 0;
    }

    [[nodiscard]] const prealloc::PathFacts* path() const {
        const auto found = inputs_.facts.paths.find(item_.backend.mem_path);
        return item_.store == Store::memfd || found == inputs_.facts.paths.end() ? nullptr
                                                                                 : &found->second;
    }

    /// A file that was mapped before keeps its reservation, but the kernel does not say so.
    [[nodiscard]] bool may_hold_reservation() const {
        return !inputs_.facts.setbacks.kernel_refused && path() != nullptr && path()->file_size > 0;
    }

    [[nodiscard]] Shortage shortage() const {
        return {inputs_, cure_, item_,
                item_.shares.empty() ? nodes_ : prealloc::nodes_of(item_.shares)};
    }

    std::string charge_host(std::uint64_t pages) {
        if (may_hold_reservation()) {
            return {};
        }
        if (path() != nullptr && !inputs_.facts.setbacks.kernel_refused) {
            const auto used = budget_.spent[path()->mount_point];
            pages = left_after(pages, left_after(path()->set_aside_pages, used));
        }
        const auto free = budget_.unreserved;
        budget_.grow(left_after(pages, free), prealloc::nodes_of(item_.shares), {});
        const auto excess = left_after(pages, budget_.unreserved);
        if (excess > budget_.overcommit) {
            return shortage().reserved(std::min(free, needed_ - 1));
        }
        overcommit(excess);
        budget_.unreserved = left_after(budget_.unreserved, pages);
        return {};
    }

    /// Takes the pages from a limit of `allowance`; returns what was free if that is too few.
    std::optional<std::uint64_t> charge(const std::string& account, std::uint64_t allowance) {
        const auto free = left_after(allowance, budget_.spent[account]);
        budget_.spent[account] += needed_;
        return free < needed_ ? std::optional(free) : std::nullopt;
    }

    std::string charge_cgroups() {
        for (const auto& limit : host_.self.limits) {
            if (limit.page_size != item_.page_size ||
                (limit.on_reservations && may_hold_reservation())) {
                continue;
            }
            // QEMU's own memory comes out of memory.max too, and a fill of our own accord must
            // leave it some.
            const auto margin =
                item_.must_fit() || !limit.file.ends_with("/memory.max")
                    ? 0
                    : prealloc::pages_for(prealloc::GiB / 4 + item_.backend.size / 256,
                                          item_.page_size);
            if (const auto free = charge(limit.file, left_after(limit.free_pages(), margin))) {
                return shortage().cgroup(limit, *free);
            }
        }
        return {};
    }

    std::string charge_mount() {
        if (path() == nullptr || may_hold_reservation()) {
            return {};
        }
        const auto free = charge(path()->mount_point,
                                 path()->quota_pages ? path()->quota_free_pages : UINT64_MAX);
        return free ? shortage().quota(*path(), *free) : "";
    }

    const Inputs& inputs_;
    const Cure& cure_;
    const prealloc::Host& host_;
    const std::vector<BackendPlan>& backends_;
    BackendPlan& item_;
    Budget& budget_;
    IdSet nodes_;
    std::uint64_t needed_;
    std::uint64_t pool_pages_ = 0; ///< of the shares, those that the pools hold already
};

} // namespace

IdSet usable_nodes(const BackendPlan& item, const prealloc::Host& host) {
    const IdSet& allowed = host.self.allowed_nodes;
    return item.binding.mode == Policy::none ? allowed : item.binding.nodes & allowed;
}

std::string draw_pages(const Inputs& inputs, const Cure& cure, std::vector<BackendPlan>& backends,
                       std::size_t index, Budget& budget) {
    return Draw(inputs, cure, backends, backends.at(index), budget).run(index);
}

} // namespace plan
