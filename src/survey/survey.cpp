#include "survey/survey.hpp"

#include "keeper/keeper.hpp"
#include "plan/memory/steps.hpp"
#include "plan/model/task_limits.hpp"
#include "prealloc/claims/owed_pages.hpp"
#include "prealloc/system/affinity.hpp"
#include "prealloc/system/process.hpp"
#include "prealloc/system/text.hpp"
#include "qemu/processes.hpp"
#include "survey/device_sites.hpp"
#include "survey/noted_pins.hpp"
#include "survey/program.hpp"
#include "survey/qemu_features.hpp"
#include "survey/reading.hpp"
#include "survey/restrictions.hpp"
#include "survey/spare_threads.hpp"
#include "survey/tracing.hpp"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

namespace survey {
namespace {

using prealloc::IdSet;

prealloc::PageCounts untouched_bytes(const prealloc::Sysroot& root) {
    prealloc::PageCounts bytes;
    for (const auto& process : qemu::find_processes(root)) {
        auto touched = prealloc::ProcessStatus(prealloc::process_directory(process.pid), root)
                           .ordinary_bytes();
        const auto guest = qemu::described_guest(root, process).value_or(qemu::Guest{});
        for (const qemu::Backend& backend : guest.backends) {
            if (backend.type == qemu::Backend::Type::file || backend.hugetlb) {
                continue;
            }
            for (const int node : backend.policy.nodes) {
                bytes[node] +=
                    prealloc::left_after(backend.size, touched) / backend.policy.nodes.size();
            }
            touched = prealloc::left_after(touched, backend.size);
        }
    }
    return bytes;
}

void confine_as_libvirt_will(const plan::DomainLimits& domain, prealloc::Host& host) {
    const auto within = [](const IdSet& wanted, const IdSet& all) {
        return (wanted & all).empty() ? all : wanted & all;
    };
    const IdSet cpus = within(domain.emulator_cpus, host.online_cpus);
    host.self = {cpus, cpus, within(domain.nodes, host.memory_nodes()), domain.policy, {}};
}

} // namespace

Survey Survey::take(qemu::Guest guest, plan::Settings settings, const std::string& program,
                    ServiceSession* service, prealloc::Sysroot root, const FilterTrial& filter) {
    Survey survey(std::move(guest), std::move(settings), std::move(root));
    survey.read_host(program, filter);
    survey.examine_paths();
    survey.find_service(service);
    survey.read_ledger(warm::Count::glance);
    survey.needs_ = plan::needs_of(survey.inputs());
    if (survey.root_.is_live() && survey.needs_.may_change_the_line) {
        survey.probe_surroundings(program);
    }
    return survey;
}

/// Most guests have no use for it, and do not connect.
void Survey::find_service(ServiceSession* service) {
    const prealloc::Host& host = facts_.host;
    const bool uses_pools = !facts_.is_running && plan::may_use_hugepages(inputs());
    require_whole_view(root_, host, uses_pools);
    const bool wants_more_cpus =
        guest_.run_by_libvirt &&
        !host.self.cpu_mask.includes(host.online_cpus - host.isolated_cpus) &&
        (guest_.has_resident_ram() || settings_.always_preallocates);
    if (root_.is_live() && (settings_.dedicates_cpus() || uses_pools || wants_more_cpus)) {
        service_ = service;
    }
    if (root_.is_live() && settings_.grow_pool && !settings_.domain) {
        why_we_cannot_grow_ = keeper::why_cannot_grow(host);
    } else if (root_.is_live() && settings_.grow_pool && !settings_.domain->runs_as_root) {
        why_we_cannot_grow_ = "libvirt does not run QEMU as root, and no service is running";
    }
}

void Survey::read_host(const std::string& program, const FilterTrial& filter) {
    facts_.host = prealloc::read_host(root_);
    facts_.base_page_size = prealloc::read_base_page_size(root_);
    if (guest_.has_resident_ram() || settings_.always_preallocates || settings_.is_forecast) {
        facts_.transparent_pages = prealloc::read_transparent_pages(root_);
    }
    if (settings_.domain) {
        confine_as_libvirt_will(*settings_.domain, facts_.host);
    } else {
        facts_.restrictions = read_restrictions(root_, facts_.host, guest_, settings_, filter);
    }
    facts_.restrictions.runs_a_script = root_.is_live() && is_script(program);
    facts_.is_running = root_.is_live() && is_cpr_exec();
    if (facts_.is_running) {
        claims_ = prealloc::CpuClaims::inherited();
        facts_.adopted_cpus = claims_ ? claims_->claimed() : IdSet{};
    }
    if (settings_.pin == plan::PinMode::one_to_one || settings_.threads != 0) {
        facts_.host.cores = prealloc::read_cores(root_, facts_.host.online_cpus);
    }

    facts_.devices = survey::sites_of(root_, guest_.devices);
    if (facts_.host.nodes.size() > 1 && guest_.run_by_libvirt && !settings_.is_forecast) {
        facts_.libvirts_pins = read_noted_pins(guest_);
    }
    facts_.balances_numa =
        facts_.host.nodes.size() > 1 &&
        prealloc::parse_number(
            prealloc::trim(root_.text_or_empty("/proc/sys/kernel/numa_balancing")))
                .value_or(0) != 0;
    if (settings_.auto_nodes && settings_.hugepages == 0 && facts_.host.nodes.size() > 1) {
        try {
            facts_.untouched_bytes = untouched_bytes(root_);
        } catch (const prealloc::Error&) { // a confined launcher may not look at other guests
        }
    }
    facts_.free_descriptors =
        free_descriptors(plan::most_descriptors(guest_), plan::descriptors_under_load(guest_));
}

void Survey::probe_surroundings(const std::string& program) {
    plan::Restrictions& restrictions = facts_.restrictions;
    if (needs_.may_pin || facts_.host.nodes.size() > 1) {
        restrictions.may_set_affinity = prealloc::may_set_affinity();
    }
    if (!program.empty()) {
        facts_.features = probe_features(program);
        restrictions.may_close_descriptors = !facts_.features.is_recent_binary;
    }
    if (!program.empty() && !settings_.domain) {
        restrictions.spare_threads =
            spare_threads(facts_.host.mounts, guest_, plan::threads_worth_counting(inputs()));
    }
    if (needs_.may_trace) {
        read_tracing_limits(program, guest_, settings_, facts_);
    }
    if (needs_.may_trace && !settings_.is_forecast && plan::why_not_in_place(inputs()).empty()) {
        restrictions.why_untraceable = try_tracing();
        restrictions.has_failed_to_trace = !restrictions.why_untraceable.empty();
    }
}

void Survey::count_pages() {
    prealloc::Host& host = facts_.host;
    host.self.limits = prealloc::read_hugetlb_limits(root_, host.mounts, host.page_sizes(), "self");
    examine_paths();
    read_ledger(warm::Count::leased);
}

void Survey::read_ledger(warm::Count count) {
    auto answer = service_ != nullptr ? service_->count_stock(count) : std::nullopt;
    // Before the pools, or a page that is filled in between would seem both free and not owed.
    const auto owed = root_.is_live() ? prealloc::read_owed() : prealloc::Owed{};
    if (count ==
        warm::Count::leased) { // after the stock, so that pages that it frees are not missed
        facts_.host.pools = prealloc::read_pools(root_);
    }
    read_free_memory();
    facts_.has_service = answer.has_value();
    facts_.may_have_stock = answer || (service_ != nullptr && service_->failure);
    facts_.restrictions.why_cannot_grow = answer ? "" : why_we_cannot_grow_;
    facts_.count_memory(
        answer ? warm::summary_of(answer->entries, guest_.name) : plan::StockSummary{}, owed);
    if (!claims_ && answer) { // ours may be a container's own, which other guests do not see
        claims_.emplace(std::move(answer->claims));
    }
    read_dedicated_cpus();
}

void Survey::read_free_memory() {
    prealloc::read_free_memory(facts_.host.nodes, root_);
    if (!settings_.domain && (guest_.has_resident_ram() || settings_.always_preallocates)) {
        facts_.memory_limits = prealloc::read_memory_limits(root_, facts_.host.mounts);
    }
}

void Survey::count_cpus_and_room() {
    const prealloc::Owed owed = prealloc::read_owed();
    read_free_memory();
    examine_paths();
    facts_.room = plan::Room(facts_.host, facts_.memory_limits, facts_.paths, owed);
    read_dedicated_cpus();
}

void Survey::read_dedicated_cpus() {
    try {
        if (!claims_ && root_.is_live()) {
            claims_.emplace();
        }
        facts_.claimed_cpus = claims_ ? claims_->claimed_by_others() : IdSet{};
    } catch (const prealloc::Error&) { // whoever needs to claim a CPU will say so
    }
}

bool Survey::service_grows() const {
    return facts_.has_service &&
           (!why_we_cannot_grow_.empty() || !facts_.restrictions.helpers_die_with.empty());
}

bool Survey::has_pages_for(const plan::Facts& facts) const {
    return plan::make_plan({guest_, facts, settings_}).short_pools.empty();
}

bool Survey::owed_pages_were_stale() const {
    prealloc::PoolCounts paid;
    for (const auto& [page_size, pool] : facts_.ledger.pools) {
        prealloc::add_pages(paid, page_size, pool.by_node(&plan::NodePages::owed));
    }
    std::erase_if(paid, [](const auto& each) { return each.second == 0; });
    const auto fits_once_paid = [&] {
        plan::Facts hopeful = facts_;
        hopeful.ledger = facts_.ledger.with_less_owed(paid);
        return has_pages_for(hopeful);
    };
    if (paid.empty() || has_pages_for(facts_) || !fits_once_paid()) {
        return false;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(100)); // a companion reports every 10
    prealloc::PoolCounts now = prealloc::read_owed().pages;
    for (auto& [pool, pages] : paid) {
        pages = prealloc::left_after(pages, now[pool]);
    }
    return fits_once_paid();
}

bool Survey::may_need_the_service() const {
    if (service_ == nullptr || !service_->failure || has_pages_for(facts_)) {
        return false;
    }
    plan::Facts hopeful = facts_;
    hopeful.ledger = facts_.ledger.with_used_pages_as_stock();
    hopeful.restrictions.why_cannot_grow.clear();
    return has_pages_for(hopeful);
}

plan::Plan Survey::make_plan() const {
    plan::Plan plan = plan::make_plan(inputs());
    if (service_ != nullptr && service_->failure) {
        plan.warnings.push_back(plan::notice("{}; going on without it", service_->failure->what()));
        const bool lacks_pages = !plan.problems.empty() && !plan.short_pools.empty();
        if (lacks_pages && service_->is_stalled()) {
            plan.problems.back().addition +=
                "; a launch waits for a stalled service where that could help, and pages that the "
                "service holds come back when it stops";
        } else if (lacks_pages && service_->failure->code() == EACCES) {
            plan.problems.back().addition +=
                "; or free what the service holds, with 'qemu-prealloc drain'";
        }
    }
    return plan;
}

void Survey::examine_paths() {
    facts_.paths.clear();
    for (const qemu::Backend& backend : guest_.backends) {
        const std::string path = backend.file_system_path();
        const bool has_file = backend.type == qemu::Backend::Type::file || !path.empty();
        if (has_file && !facts_.paths.contains(path)) {
            facts_.paths[path] = examine_path(path);
        }
    }
}

prealloc::PathFacts Survey::examine_path(std::string path) const {
    using Kind = prealloc::PathFacts::Kind;
    prealloc::PathFacts facts = prealloc::examine_path(root_, facts_.host, path);
    const bool foresees = guest_.run_by_libvirt && settings_.is_forecast;
    // libvirt makes a domain's directory only when it starts the domain.
    while (foresees && facts.kind != Kind::directory && facts.kind != Kind::file &&
           path.size() > 1) {
        path = prealloc::parent_directory(path);
        facts = prealloc::examine_path(root_, facts_.host, path);
    }
    return facts;
}

} // namespace survey
