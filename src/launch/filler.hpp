#pragma once

#include "launch/backing.hpp"
#include "launch/outcome.hpp"
#include "service/pending_fill.hpp"

namespace launch {

struct StartedFiller {
    std::vector<prealloc::Descriptor> for_qemu;
    prealloc::Descriptor until_exec; ///< the filler begins once this has closed
};

/// Starts `prealloc-filler` for those of `backings` that are reserved but not full, and enters
/// their pages as owed.
[[nodiscard]] StartedFiller start_filler(const std::vector<Backing>& backings,
                                         const qemu::Guest& guest, service::PendingFill* service,
                                         Observer& observer, Outcome& outcome);

} // namespace launch
