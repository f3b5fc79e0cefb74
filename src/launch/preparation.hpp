#pragma once

#include "launch/backing.hpp"
#include "launch/inheritance.hpp"
#include "launch/planner.hpp"
#include "prealloc/pool_lock.hpp"

namespace launch {

/// Takes a guest from its command line to the moment before `exec`.
///
/// Any step may find that the world is not as the plan assumed. It then records what it learnt,
/// lets go of what it had, and the plan is made afresh: so there is one place that decides.
class Preparation {
public:
    Preparation(const qemu::Guest& guest, const plan::Settings& settings,
                const std::string& program, Supplier* supplier, Observer& observer,
                Outcome& outcome);

    /// Leaves the final plan in the outcome. If that has problems, nothing is held.
    [[nodiscard]] Inheritance run();

private:
    // Each step returns false to have the plan made again.
    bool lock_pools();
    bool settle_stock();
    bool claim_cpus();
    bool grow(Inheritance& inheritance);
    bool fill(Inheritance& inheritance);
    bool start_helpers(Inheritance& inheritance);

    bool order(std::vector<Backing>& backings, Inheritance& inheritance);
    bool guard(const std::vector<Backing>& backings, Inheritance& inheritance);
    bool wait_out_shortage();

    void keep(std::vector<Backing> backings, Inheritance& inheritance);
    /// Only root can grow a pool by itself.
    [[nodiscard]] bool supplier_grows();
    [[nodiscard]] plan::Setbacks& setbacks() { return planner_.facts().setbacks; }

    const qemu::Guest& guest_;
    const plan::Settings& settings_;
    Observer& observer_;
    Outcome& outcome_;
    plan::Plan& plan_;
    Planner planner_;
    prealloc::PoolLock lock_;
    std::set<prealloc::PoolId> ever_locked_;
    std::set<std::string> warnings_;
    bool has_waited_for_pages_ = false;
};

} // namespace launch
