// The steps of `make_plan` that decide about memory, and what others need to know of them.
#pragma once

#include "plan/model/plan.hpp"

namespace plan {

/// Lists the backends, each with its action, store, page size and binding.
void choose_actions(const Inputs& inputs, Plan& plan);

/// Gives a home to each backend that names no node, and binds it there if `--host-nodes` asks.
void choose_homes(const Inputs& inputs, Plan& plan);

/// Puts every hugepage on a node, or says what is short.
void place_pages(const Inputs& inputs, Plan& plan);

/// Leaves ordinary RAM to QEMU unless all of it fits, and warns of each limit that is too low.
void check_residency(const Inputs& inputs, Plan& plan);

/// Shares the ordinary RAM that we fill out over its nodes.
void place_ordinary_memory(const Inputs& inputs, Plan& plan);

/// Picks the shared RAM that we put in transparent huge pages, and warns of much that gets none.
void choose_page_sizes(const Inputs& inputs, Plan& plan);

/// Notes what stock could serve, and warns if a guest is to be kept warm and none can.
void note_warm_layout(const Inputs& inputs, Plan& plan);

/// Picks the backends that are filled behind the guest, and says why the others are not.
void choose_background(const Inputs& inputs, Plan& plan);

/// The pools that `place_pages` may choose from for a backend, whatever they hold.
[[nodiscard]] std::set<prealloc::PoolId> pools_in_reach(const Inputs& inputs,
                                                        const BackendPlan& item);

/// Why this guest can be filled in the background on no host; empty if it can.
[[nodiscard]] std::string why_no_background(const qemu::Guest& guest);

/// The service's pages count against neither our cgroup nor a mount, so it must not dodge a limit.
[[nodiscard]] bool is_suppliable(const Facts& facts, const BackendPlan& item);

/// The nodes that a backend's memory will be on, as far as can be told.
[[nodiscard]] IdSet fill_nodes_of(const prealloc::Host& host, const BackendPlan& item);

/// False if the plan will need no pool. Of the facts, it reads only the paths and the page sizes.
[[nodiscard]] bool may_use_hugepages(const Inputs& inputs);

/// `shares` are in its `extent_unit`. A guest that is simply larger than its home draws no warning.
void warn_if_away_from_home(const BackendPlan& item, const PageCounts& shares,
                            bool could_fit_at_home, Plan& plan);

} // namespace plan
