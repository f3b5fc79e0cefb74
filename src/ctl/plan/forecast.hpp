#pragma once

#include "ctl/plan/fleet.hpp"
#include "survey/request.hpp"

namespace ctl {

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
