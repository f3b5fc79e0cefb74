#pragma once

#include "plan/memory/allocation.hpp"
#include "plan/model/notice.hpp"
#include "plan/model/plan.hpp"

namespace plan {

/// The pages that, once added, would let the guest start.
using MissingPages = prealloc::PoolCounts;

/// The backend, the nodes, the pages needed and free, the cause and the remedy, behind `outcome`.
[[nodiscard]] Notice shortage_notice(const Facts& facts, const BackendPlan& item,
                                     const Shortage& shortage, const MissingPages& missing,
                                     const std::string& outcome);

[[nodiscard]] std::string why_unusable(const prealloc::Host& host, int node);
/// "choose 2 MiB or 1 GiB", with this host's sizes.
[[nodiscard]] std::string page_size_advice(const prealloc::Host& host);
[[nodiscard]] std::string no_such_size(const prealloc::Host& host, std::uint64_t page_size);

} // namespace plan
