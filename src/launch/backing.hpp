#pragma once

#include "plan/plan.hpp"
#include "prealloc/descriptor.hpp"
#include "warm/protocol.hpp"

namespace launch {

/// The file behind a backend that is filled before `exec`.
struct Backing {
    const plan::BackendPlan* item = nullptr;
    prealloc::Descriptor file = {};
    bool awaits_name = false; ///< a named file that gets its name once it is full
    prealloc::PageCounts found = {};
    bool is_full = false;
};

/// Opens or creates the backend's file, and makes sure that QEMU will be able to open it too.
[[nodiscard]] Backing open_backing(const plan::BackendPlan& item);

/// Fills those that are not full yet, all at once, and records where the kernel put their pages.
void fill_backings(std::vector<Backing>& backings, const prealloc::Crews& crews,
                   const prealloc::ProgressSink& progress);

/// What to ask of the service: the files that it supplies, and room for all other pages.
[[nodiscard]] warm::Order order_for(const plan::Plan& plan, const qemu::Guest& guest,
                                    const plan::Settings& settings);

/// Names a full file, as QEMU would have.
void complete_backing(const Backing& backing);

/// Adds a warning if the hugepages are not where the plan put them.
void note_misplacement(const plan::BackendPlan& item, const prealloc::PageCounts& found,
                       plan::Plan& plan);

/// A memfd that holds `text`.
[[nodiscard]] prealloc::Descriptor make_text_file(const std::string& text);

} // namespace launch
