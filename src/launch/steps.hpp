#pragma once

#include "launch/backing.hpp"
#include "launch/inheritance.hpp"
#include "launch/owed_pages.hpp"
#include "launch/planner.hpp"
#include "prealloc/pool_lock.hpp"

namespace launch {

/// Takes a guest from its command line to the moment before `exec`.
class Launch {
public:
    Launch(const qemu::Guest& guest, const plan::Settings& settings, const std::string& program,
           ServiceSession& service, Reporter& reporter, Outcome& outcome);

    /// Leaves the plan in the outcome. If that has problems, nothing is held. Throws if a step
    /// fails for any reason but a shortage that is certain.
    [[nodiscard]] Inheritance run();

private:
    void lock_and_count();
    [[nodiscard]] bool has_waited_for_pages();
    void plan_and_claim();
    void grow_pools();
    void take_from_service();
    void fill_files();
    void hand_over();
    void start_companion();
    void refuse_for(const prealloc::Error& shortage);

    void show(const prealloc::FillProgress& progress);

    const qemu::Guest& guest_;
    const plan::Settings& settings_;
    ServiceSession& service_;
    Reporter& reporter_;
    Outcome& outcome_;
    plan::Plan& plan_;
    Planner planner_;
    prealloc::PoolLock lock_;
    std::optional<OwedPages> owed_;
    std::vector<Backing> backings_;
    Inheritance inheritance_;
};

} // namespace launch
