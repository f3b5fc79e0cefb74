#pragma once

#include "plan/plan.hpp"

// The steps of `make_plan`, in the order that it takes them.
namespace plan {

/// Refuses settings that this host cannot meet, whatever the guest.
void check_settings(const Inputs& inputs, Plan& plan);
/// Lists the backends, each with its action, store, page size and binding.
void choose_actions(const Inputs& inputs, Plan& plan);
/// Gives nodes to guest RAM that names none, as `--host-nodes` asks.
void assign_nodes(const Inputs& inputs, Plan& plan);
/// Puts every hugepage on a node, or says what is short.
void place_pages(const Inputs& inputs, Plan& plan);
/// Shares the ordinary RAM that we fill out over its nodes.
void place_ordinary_memory(const Inputs& inputs, Plan& plan);
/// Holds the ordinary RAM that must be resident, and all that must be locked, against every limit.
void check_residency(const Inputs& inputs, Plan& plan);
/// Notes which ordinary RAM the host keeps on small pages, and warns if that is much.
void check_page_sizes(const Inputs& inputs, Plan& plan);
/// Warns of lines that QEMU accepts, but that do not do what they were written for.
void check_intent(const Inputs& inputs, Plan& plan);

void plan_pins(const Inputs& inputs, Plan& plan);
/// Notes what stock could serve, and warns if a guest is to be kept warm and none can.
void note_warm_layout(const Inputs& inputs, Plan& plan);
/// Picks the backends that are filled behind the guest, and says why the others are not.
void choose_background(const Inputs& inputs, Plan& plan);
void choose_crews(const Inputs& inputs, Plan& plan);
void write_arguments(const Inputs& inputs, Plan& plan);

/// The pools that `place_pages` may choose from for a backend, whatever they hold.
[[nodiscard]] std::set<prealloc::PoolId> pools_in_reach(const Inputs& inputs,
                                                        const BackendPlan& item);
/// Why this guest can be filled in the background on no host; empty if it can.
[[nodiscard]] std::string why_no_background(const qemu::Guest& guest);
/// Why QEMU cannot have a companion that sees it come up; empty if it can.
[[nodiscard]] std::string why_no_companion(const Inputs& inputs);
/// Why no backend of this guest can be filled in place; empty if they can.
[[nodiscard]] std::string why_not_in_place(const Inputs& inputs);

/// True if `factor` times the guest's ordinary RAM would fit its nodes and limits, once other fills
/// have what is theirs.
[[nodiscard]] bool fits_with_margin(const Inputs& inputs, const Plan& plan, double factor);
/// All that the nodes have outside the pools.
[[nodiscard]] std::uint64_t ordinary_capacity(const prealloc::Host& host, const IdSet& nodes);

[[nodiscard]] prealloc::Crew crew_for(const Facts& facts, const Settings& settings, int node);

/// The facts for a fill that would sooner zero from another node than on a CPU of a running vCPU.
[[nodiscard]] Facts beside_running_guests(Facts facts, const IdSet& own_cpus = {});

/// False if QEMU's own policy may put these pages on another node, whoever touches them.
[[nodiscard]] bool lands_as_planned(const prealloc::Host& host, const Plan& plan,
                                    const BackendPlan& item, const prealloc::Extent& extent);

/// The nodes that a backend's memory will be on, as far as can be told.
[[nodiscard]] IdSet fill_nodes_of(const prealloc::Host& host, const BackendPlan& item);

/// The CPUs that should zero the memory of `nodes`.
[[nodiscard]] IdSet fill_cpus_for(const Inputs& inputs, const IdSet& nodes);

/// The CPUs that this guest's vCPUs may be given, on any node.
[[nodiscard]] IdSet vcpu_reach(const Inputs& inputs);

/// The service's pages count against neither our cgroup nor a mount, so it must not dodge a limit.
[[nodiscard]] bool is_suppliable(const Facts& facts, const BackendPlan& item);

/// A notice if some of `nodes` are away from the CPUs that libvirt pins the vCPUs to.
[[nodiscard]] Notices away_from_vcpus(const prealloc::Host& host, const IdSet& nodes,
                                      const IdSet& cpus);
/// A notice for each passed-through device that is away from the memory, or from the vCPUs: on
/// `cpus`, or where the plan has them if that is empty.
[[nodiscard]] Notices away_from_devices(const Inputs& inputs, const Plan& plan, const IdSet& cpus);
/// Whichever of the two applies, with libvirt's vCPUs on `cpus`.
[[nodiscard]] Notices kept_apart(const Inputs& inputs, const Plan& plan, const IdSet& cpus);
/// Notes libvirt's pins. A forecast warns if vCPUs, memory and devices are apart.
void follow_libvirts_pins(const Inputs& inputs, Plan& plan);

} // namespace plan
