#include "ctl/plan/preview.hpp"

#include "ctl/status/running_guest.hpp"
#include "prealloc/system/process.hpp"
#include "report/recorder.hpp"
#include "survey/device_sites.hpp"
#include "survey/survey.hpp"

namespace ctl {
namespace {

void confine_like(const qemu::Process& process, plan::Facts& facts) {
    const prealloc::ProcessStatus status(prealloc::process_directory(process.pid));
    const prealloc::IdSet cpus = status.ids("Cpus_allowed_list") & facts.host.online_cpus;
    const prealloc::IdSet nodes = status.ids("Mems_allowed_list") & facts.host.memory_nodes();
    if (!cpus.empty() && !nodes.empty()) { // or it has just ended
        facts.host.self = {cpus, cpus, nodes, {}, {}};
    }
    facts.restrictions = {};
    facts.memory_limits.clear();
    facts.room.cgroups.clear();
    facts.ledger.cgroup_limits.clear();
}

} // namespace

plan::Plan preview(const survey::Request& request, const prealloc::Sysroot& root) {
    if (qemu::is_query(request.argv)) {
        return plan::unchanged_plan(request.argv, "it runs no guest");
    }
    try {
        survey::ServiceSession service(request.socket);
        return survey::Survey::take(survey::guest_of(request), request.settings, request.program,
                                    &service, root)
            .make_plan();
    } catch (const survey::Unchanged& why) {
        return survey::fallback_plan(request, why.what());
    }
}

std::optional<qemu::Process> process_of(const std::string& uuid) {
    for (const auto& process : qemu::find_processes({})) {
        if (process.uuid() == uuid) {
            return process;
        }
    }
    return std::nullopt;
}

plan::Plan preview_restart(qemu::Guest guest, plan::Settings settings, const std::string& program,
                           const std::optional<qemu::Process>& running,
                           survey::ServiceSession& service) {
    settings.is_forecast = true;
    auto surveyed = survey::Survey::take(std::move(guest), settings, program, &service);
    if (running && !settings.domain) {
        confine_like(*running, surveyed.facts());
        surveyed.facts().devices = survey::sites_of({}, surveyed.inputs().guest.devices,
                                                    prealloc::process_directory(running->pid));
    }
    Release(running).add_to(surveyed.facts());
    return surveyed.make_plan();
}

Release::Release(const std::optional<qemu::Process>& process) {
    if (!process) {
        return;
    }
    const status::RunningGuest guest = status::examine_guest({}, *process);
    for (const status::RunningVcpu& vcpu : guest.vcpus) {
        dedicated_cpus_ |= vcpu.cpus.size() == 1 ? vcpu.cpus : prealloc::IdSet{};
    }
    pages_ = guest.pages.value_or(prealloc::PoolCounts{});
    // A background fill has reserved pages that are on no node yet.
    are_pages_known_ =
        guest.pages && (!guest.background_fill || guest.background_fill->state == "full");
}

void Release::add_to(plan::Ledger& ledger) const {
    if (!are_pages_known_) {
        ledger = ledger.with_used_pages_as_stock();
        return;
    }
    for (const auto& [id, pages] : pages_) {
        if (const auto pool = ledger.pools.find(id.page_size); pool != ledger.pools.end()) {
            pool->second.nodes[id.node].free += pages;
        }
    }
}

void Release::add_to(plan::Facts& facts) const {
    facts.claimed_cpus = facts.claimed_cpus - dedicated_cpus_;
    for (const auto& [id, pages] : pages_) {
        if (id.page_size == facts.base_page_size) {
            facts.room.free_bytes[id.node] += pages * id.page_size;
        }
    }
    add_to(facts.ledger);
}

std::string kind_of_start(const plan::Plan& plan, const plan::Settings& settings, bool is_running) {
    std::uint64_t stageable = 0;
    for (const prealloc::FillJob& file : plan.warm_layout) {
        stageable += file.size;
    }
    return std::string(report::kind_name(report::start_kind_of(
        plan, is_running && settings.keep_warm ? stageable : plan.stocked_bytes)));
}

plan::Settings plain_qemu_settings(const plan::Settings& configured) {
    plan::Settings settings;
    settings.pin = plan::PinMode::none;
    settings.is_forecast = true;
    settings.domain = configured.domain;
    return settings;
}

} // namespace ctl
