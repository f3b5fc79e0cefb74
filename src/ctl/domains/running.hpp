#pragma once

#include "ctl/domains/named.hpp"
#include "qemu/processes.hpp"

#include <variant>

namespace ctl {

/// A running QEMU that is no domain of our libvirt.
struct RunningQemu {
    qemu::Process process;
    qemu::Guest guest;             ///< see `status::guest_to_plan`
    survey::Invocation invocation; ///< its command line is `status::memory_layout_line`
};

/// The domain that one --domain or --xml names, or else the running guest of that name or PID.
[[nodiscard]] std::variant<NamedDomain, RunningQemu>
read_domain_or_running(const std::vector<DomainSource>& sources,
                       const config::Arguments& arguments);

} // namespace ctl
