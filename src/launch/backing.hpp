#pragma once

#include "plan/plan.hpp"
#include "prealloc/descriptor.hpp"
#include "service/protocol.hpp"

namespace launch {

/// The file behind a backend that is filled.
struct Backing {
    const plan::BackendPlan* item = nullptr;
    prealloc::Descriptor file = {};
    bool awaits_name = false; ///< a named file that gets its name once it is full
    prealloc::PageCounts found = {};
    bool is_full = false;
    bool has_own_mount = false; ///< which keeps its pages reserved
};

/// Opens or creates the backend's file, and makes sure that QEMU will be able to open it too.
[[nodiscard]] Backing open_backing(const plan::BackendPlan& item);

[[nodiscard]] prealloc::FillJob fill_job(const plan::BackendPlan& item, int fd);

/// Fills those that are not full yet, all at once, and records where the kernel put their pages.
/// Those for the background are only reserved.
void fill_backings(std::vector<Backing>& backings, const prealloc::Crews& crews,
                   const prealloc::ProgressSink& progress);

/// What to ask of the service: the files that it supplies, and room for all other pages.
[[nodiscard]] service::Order order_for(const plan::Plan& plan, const qemu::Guest& guest,
                                       const plan::Settings& settings);

/// Seals or names a full file, as QEMU would have.
void complete_backing(const Backing& backing);

/// What to tell the operator if the pages are not where the plan put them.
[[nodiscard]] std::optional<plan::Notice> misplacement(const plan::BackendPlan& item,
                                                       const prealloc::PageCounts& found);

/// A memfd that holds `text`.
[[nodiscard]] prealloc::Descriptor make_text_file(const std::string& text);

} // namespace launch
