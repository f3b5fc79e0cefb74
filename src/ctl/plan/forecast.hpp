#pragma once

#include "ctl/plan/fleet.hpp"
#include "survey/request.hpp"

namespace ctl {

/// The plan for the next start of a domain that is running, with the pages and CPUs that it holds
/// counted as free.
[[nodiscard]] plan::Plan preview_restart(const survey::Request& request, const std::string& uuid);

/// The plan that a launch would start from. It changes nothing.
[[nodiscard]] plan::Plan preview(const survey::Request& request, const prealloc::Sysroot& root);

/// The kind of a plan's start. A running guest that is kept warm is staged when it stops.
[[nodiscard]] std::string kind_of_start(const plan::Plan& plan, const plan::Settings& settings,
                                        bool is_running);

/// One of several domains.
struct Member {
    std::string name;
    std::string uuid;
    std::string start; ///< the kind of its next one through the wrapper; empty if there is none
    bool is_running = false; ///< what it holds is out of the ledger already
    bool is_wrapped = false;
    survey::Request request;
    std::string why_unknown; ///< if it cannot be planned
    std::vector<std::string> notes;
    std::optional<plan::Admission> admission; ///< unless it is running or unknown

    [[nodiscard]] bool fits() const { return is_running || (admission && admission->fits()); }
};

struct Forecast {
    std::vector<Member> members;
    std::vector<plan::PoolBalance> pools;
    std::vector<plan::CpuShortage> cpu_shortages;
    prealloc::PageCounts excess; ///< as in `plan::Fleet`

    [[nodiscard]] std::size_t misfits() const;
};

/// Plans the starts of those that are not running, in turn, against one ledger.
[[nodiscard]] Forecast forecast(std::vector<Member> members, const std::string& socket,
                                const prealloc::Sysroot& root);

} // namespace ctl
