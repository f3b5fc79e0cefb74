#pragma once

#include "plan/model/plan.hpp"
#include "prealloc/system/descriptor.hpp"
#include "warm/protocol.hpp"

namespace launch {

/// The file behind a backend that is filled before `exec`.
struct Backing {
    const plan::BackendPlan* item = nullptr;
    prealloc::Descriptor file = {};

    prealloc::PageCounts found = {};
    bool is_full = false;
};

/// Creates the backend's file, and makes sure that QEMU will be able to open it too.
[[nodiscard]] Backing open_backing(const plan::BackendPlan& item);

/// Fills those that are not full yet, all at once, and records where the kernel put their pages.
void fill_backings(std::vector<Backing>& backings, const prealloc::Crews& crews,
                   const prealloc::ProgressSink& progress);

/// What to ask of the service: the files that it supplies, and room for all other pages.
[[nodiscard]] warm::Order order_for(const plan::Plan& plan, const qemu::Guest& guest,
                                    const plan::Settings& settings);

} // namespace launch
