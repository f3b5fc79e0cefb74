#pragma once

#include "libvirt/domain.hpp"
#include "plan/model/settings.hpp"
#include "service/words.hpp"

#include <set>

// What the service learns from the system instance of libvirt. If that cannot be asked, these throw
// `libvirt::Unreachable`.
#include "service/loop.hpp"
namespace service {

Task<std::set<std::string>> domain_names();

/// Nothing if libvirt has no definition of that name.
Task<std::optional<libvirt::Start>> start_of_domain(std::string name);

/// Why no stock could serve that start; empty if some could. `has_launched` says that its emulator
/// has been seen to run the launcher, as a script may.
[[nodiscard]] std::string why_never_warm(const libvirt::Start& start, bool has_launched);

/// The files that its launch would order, once the pools have room for it. This may block.
[[nodiscard]] std::vector<prealloc::FillJob>
layout_of(const libvirt::Start& start, plan::Settings settings, std::vector<StockEntry> stock);

} // namespace service
