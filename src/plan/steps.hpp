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
/// Holds the ordinary RAM that must be resident, and all that must be locked, against every limit.
void check_residency(const Inputs& inputs, Plan& plan);
/// Warns of lines that QEMU accepts, but that do not do what they were written for.
void check_intent(const Inputs& inputs, Plan& plan);

void plan_pins(const Inputs& inputs, Plan& plan);
/// Picks the backends that are filled behind the guest, and says why the others are not.
void choose_background(const Inputs& inputs, Plan& plan);
void choose_crews(const Inputs& inputs, Plan& plan);
void write_arguments(const Inputs& inputs, Plan& plan);

[[nodiscard]] prealloc::Crew crew_for(const Facts& facts, const Settings& settings, int node);

/// The facts for a fill that would sooner zero from another node than on a CPU of a running vCPU.
[[nodiscard]] Facts beside_running_guests(Facts facts, const IdSet& own_cpus = {});

/// The nodes that a backend's memory will be on, as far as can be told.
[[nodiscard]] IdSet fill_nodes_of(const prealloc::Host& host, const BackendPlan& item);

/// The CPUs that should zero the memory of `nodes`.
[[nodiscard]] IdSet fill_cpus_for(const Inputs& inputs, const IdSet& nodes);

/// The CPUs that this guest's vCPUs may be given, on any node.
[[nodiscard]] IdSet vcpu_reach(const Inputs& inputs);

} // namespace plan
