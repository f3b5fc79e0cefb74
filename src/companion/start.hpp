#pragma once

#include "prealloc/claims/cpu_claims.hpp"
#include "prealloc/claims/owed_pages.hpp"
#include "prealloc/pool_lock.hpp"
#include "report/outcome.hpp"

namespace companion {

/// All that the companion takes over from the launcher. It is the companion's own copy.
struct Start {
    qemu::Guest guest;
    plan::Settings settings;
    plan::Facts facts;
    report::Outcome outcome;
    prealloc::PoolLock lock;
    std::optional<prealloc::CpuClaims> claims;
    std::optional<prealloc::OwedPages> owed;
    std::string service_socket;

    [[nodiscard]] plan::Inputs inputs() const { return {guest, facts, settings}; }
};

/// A backend, and where QEMU has mapped it.
struct Target {
    const plan::BackendPlan* item = nullptr;
    std::uint64_t address = 0;
    std::shared_ptr<prealloc::Descriptor> file = {}; ///< of shared RAM that is to be collapsed
};
using Targets = std::vector<Target>;

} // namespace companion
