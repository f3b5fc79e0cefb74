// The plan for one guest's next start. Nothing here changes the host.
#pragma once

#include "qemu/processes.hpp"
#include "survey/request.hpp"
#include "survey/service_session.hpp"

namespace ctl {

/// The plan that a launch would start from.
[[nodiscard]] plan::Plan preview(const survey::Request& request, const prealloc::Sysroot& root);

/// The running QEMU that has this UUID.
[[nodiscard]] std::optional<qemu::Process> process_of(const std::string& uuid);

/// The plan for `guest` once `running` has stopped (see `Release`). A guest that is no domain gets
/// the CPUs and nodes of that process, and none of our own limits.
[[nodiscard]] plan::Plan preview_restart(qemu::Guest guest, plan::Settings settings,
                                         const std::string& program,
                                         const std::optional<qemu::Process>& running,
                                         survey::ServiceSession& service);

/// What a running guest gives back when it stops.
class Release {
public:
    /// Without a process, any page that is in use may be the guest's.
    explicit Release(const std::optional<qemu::Process>& process);

    void add_to(plan::Ledger& ledger) const;
    void add_to(plan::Facts& facts) const;

private:
    prealloc::PoolCounts pages_;
    prealloc::IdSet dedicated_cpus_;
    bool are_pages_known_ = false;
};

/// The kind of a plan's start. A running guest that is kept warm is staged when it stops.
[[nodiscard]] std::string kind_of_start(const plan::Plan& plan, const plan::Settings& settings,
                                        bool is_running);

/// The settings that foretell a start without the launcher, which takes its pages all the same.
[[nodiscard]] plan::Settings plain_qemu_settings(const plan::Settings& configured);

} // namespace ctl
