#include "launch/planner.hpp"

#include "launch/owed_pages.hpp"
#include "launch/pool_keeper.hpp"
#include "launch/probe.hpp"
#include "launch/program.hpp"
#include "launch/reading.hpp"
#include "launch/restrictions.hpp"
#include "launch/tracing.hpp"
#include "plan/headroom.hpp"
#include "prealloc/affinity.hpp"
#include "prealloc/text.hpp"
#include "status/running_guest.hpp"

#include <algorithm>
#include <filesystem>
#include <thread>
#include <utility>

namespace launch {
namespace {

using prealloc::IdSet;

/// A mediated or platform device has no node of its own, but lies beneath one that has.
IdSet node_of(const prealloc::Sysroot& root, const qemu::HostDevice& device) {
    std::error_code absent;
    auto directory = std::filesystem::canonical(root.path(device.sysfs_path), absent);
    for (; !device.sysfs_path.empty() && directory.has_relative_path();
         directory = directory.parent_path()) {
        if (const auto text = prealloc::Sysroot().text_or_empty(directory / "numa_node");
            !text.empty()) {
            return IdSet::parse(text).value_or(IdSet{}); // -1 where the firmware does not say
        }
    }
    return {};
}

std::map<int, std::uint64_t> promised_bytes(const prealloc::Sysroot& root) {
    std::map<int, std::uint64_t> bytes;
    for (const auto& process : status::find_qemu_processes(root)) {
        const auto guest = status::described_guest(root, process).value_or(qemu::Guest{});
        for (const qemu::Backend& backend : guest.backends) {
            const bool is_ordinary = backend.type != qemu::Backend::Type::file && !backend.hugetlb;
            for (const int node : is_ordinary ? backend.policy.nodes : IdSet{}) {
                bytes[node] += backend.size / backend.policy.nodes.size();
            }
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

Planner::Planner(const qemu::Guest& guest, const plan::Settings& settings, std::string program,
                 ServiceSession* service, prealloc::Sysroot root)
    : guest_(guest), settings_(settings), program_(std::move(program)), root_(std::move(root)) {
    facts_.host = prealloc::read_host(root_);
    facts_.base_page_size = prealloc::read_base_page_size(root_);
    if (settings.domain) {
        confine_as_libvirt_will(*settings.domain, facts_.host);
    } else {
        facts_.restrictions = read_restrictions(root_, facts_.host, guest, settings);
    }
    facts_.restrictions.runs_a_script = root_.is_live() && is_script(program_);
    facts_.is_running = root_.is_live() && is_cpr_exec();
    if (facts_.is_running) {
        claims_ = prealloc::CpuClaims::inherited();
        facts_.adopted_cpus = claims_ ? claims_->held() : IdSet{};
    }
    if (settings.pin == plan::PinMode::one_to_one || settings.threads != 0) {
        facts_.host.cores = prealloc::read_cores(root_, facts_.host.online_cpus);
    }

    for (const qemu::HostDevice& device : guest.devices.passed_through) {
        const IdSet nodes = node_of(root_, device);
        facts_.device_nodes |= nodes;
        if (device.guest_node && guest.has_node_backends) {
            facts_.cell_device_nodes[*device.guest_node] |= nodes;
        }
    }
    if (settings.auto_nodes && settings.hugepages == 0 && facts_.host.nodes.size() > 1) {
        try {
            facts_.promised_bytes = promised_bytes(root_);
        } catch (const prealloc::Error&) { // a confined launcher may not look at other guests
        }
    }
    facts_.free_descriptors =
        free_descriptors(plan::most_descriptors(guest), plan::descriptors_under_load(guest));
    examine_paths();
    const bool uses_pools =
        !facts_.is_running && plan::may_use_hugepages({guest, facts_, settings});
    require_whole_view(root_, facts_.host, uses_pools);
    const prealloc::Host& host = facts_.host;
    const bool wants_more_cpus =
        guest.run_by_libvirt &&
        !host.self.cpu_mask.includes(host.online_cpus - host.isolated_cpus) &&
        guest.has_resident_ram();
    if (root_.is_live() && (settings.dedicates_cpus() || uses_pools || wants_more_cpus)) {
        service_ = service;
    }
    if (root_.is_live() && settings.grow_pool && !settings.domain) {
        why_cannot_grow_ = why_cannot_grow(facts_.host);
    } else if (root_.is_live() && settings.grow_pool && !settings.domain->runs_as_root) {
        why_cannot_grow_ = "libvirt does not run QEMU as root, and no service is running";
    }
    count_pages(service::Count::glance);
}

void Planner::foresee_directories() {
    foresees_directories_ = true;
    examine_paths();
    facts_.update_ledger({}, read_owed_pages());
}

plan::Facts Planner::settled_facts() const {
    plan::Facts facts = facts_;
    facts.failed.growth = facts.has_service ? "" : why_cannot_grow_;
    return facts;
}

void Planner::refresh() {
    prealloc::Host& host = facts_.host;
    host.self.limits = prealloc::read_hugetlb_limits(root_, host.mounts, host.page_sizes(), "self");
    examine_paths();
    count_pages(service::Count::held);
}

void Planner::count_pages(service::Count count) {
    auto answer = service_ != nullptr ? service_->count_stock(count) : std::nullopt;
    // Before the pools, or a page that is filled in between would seem both free and not owed.
    const auto owed = root_.is_live() ? read_owed_pages() : prealloc::PoolCounts{};
    if (count ==
        service::Count::held) { // after the stock, so that pages that it frees are not missed
        facts_.host.pools = prealloc::read_pools(root_);
    }
    facts_.has_service = answer.has_value();
    facts_.may_have_stock = answer || (service_ != nullptr && service_->failure);
    if (answer && facts_.failed.growth == why_cannot_grow_) { // the service is back
        facts_.failed.growth.clear();
    }
    facts_.update_ledger(
        answer ? service::summary_of(answer->entries, guest_.name) : plan::StockSummary{}, owed);
    try {
        if (!claims_ && answer) { // ours may be a container's own, which other guests do not see
            claims_.emplace(std::move(answer->claims));
        } else if (!claims_ && root_.is_live()) {
            claims_.emplace();
        }
        facts_.claimed_cpus = claims_ ? claims_->held_by_others() : IdSet{};
    } catch (const prealloc::Error&) { // whoever needs to claim a CPU will say so
        claims_.reset();
    }
}

bool Planner::service_grows() const {
    return facts_.has_service &&
           (!why_cannot_grow_.empty() || !facts_.restrictions.helpers_die_with.empty());
}

bool Planner::owed_pages_may_be_stale() const {
    plan::Facts hopeful = facts_;
    const auto would_fit_after = [&](const prealloc::PoolCounts& paid) {
        hopeful.ledger = facts_.ledger.with_less_owed(paid);
        return plan::make_plan({guest_, hopeful, settings_}).short_pools.empty();
    };
    prealloc::PoolCounts paid;
    for (const auto& [page_size, pool] : facts_.ledger.pools) {
        for (const auto& [node, pages] : pool.nodes) {
            paid[{page_size, node}] = pages.owed;
        }
    }
    if (!would_fit_after(paid)) {
        return false;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(120)); // the service reports every 100
    prealloc::PoolCounts now = read_owed_pages();
    for (auto& [pool, pages] : paid) {
        pages = prealloc::left_after(pages, now[pool]);
    }
    return would_fit_after(paid);
}

bool Planner::would_fit_with_any_stock() const {
    plan::Facts hopeful = facts_;
    hopeful.ledger = facts_.ledger.with_used_pages_as_stock();
    hopeful.failed.growth = facts_.failed.growth == why_cannot_grow_ ? "" : facts_.failed.growth;
    return plan::make_plan({guest_, hopeful, settings_}).short_pools.empty();
}

/// Some facts are costly, so a plan first assumes the best. True if it relies on one that is not
/// so.
bool Planner::check_assumptions(const plan::Plan& plan) {
    if (root_.is_live() && (plan.monitor_fd >= 0 || facts_.host.nodes.size() > 1) &&
        facts_.restrictions.may_set_affinity && !prealloc::may_set_affinity()) {
        facts_.restrictions.may_set_affinity = false;
        return true;
    }
    if (!plan.growth.empty() && !facts_.has_service && !why_cannot_grow_.empty()) {
        facts_.failed.growth = why_cannot_grow_;
        return true;
    }
    if (root_.is_live() && plan.fills_in_place() && !std::exchange(has_probed_tracing_, true)) {
        read_tracing_limits(program_, guest_, settings_, facts_.restrictions);
        if (!facts_.restrictions.why_untraceable.empty() ||
            !facts_.restrictions.why_out_of_reach.empty()) {
            return true;
        }
    }
    const qemu::Features assumed = facts_.features;
    if (!program_.empty() && (plan.needs.modern_backends || plan.needs.thread_contexts) &&
        !std::exchange(has_probed_backends_, true)) {
        facts_.features = probe_features(program_);
    }
    facts_.features.monitor_objects = assumed.monitor_objects;
    if (!program_.empty() && plan.monitor_fd >= 0 && !std::exchange(has_probed_monitor_, true)) {
        facts_.features.monitor_objects = has_monitor_objects(program_);
    }
    const bool adds_tasks = plan.added_threads > 0 || plan.monitor_fd >= 0 || plan.qemu_takes_pages;
    const auto wanted =
        plan::threads_under_load(guest_) + plan::most_helper_tasks + plan.added_threads;
    auto& spare = facts_.restrictions.spare_threads;
    if (root_.is_live() && adds_tasks && spare >= wanted && wanted > threads_counted_) {
        threads_counted_ = wanted;
        if (const auto counted = spare_threads(facts_.host.mounts, guest_, wanted);
            counted < wanted) {
            spare = counted;
            return true;
        }
    }
    return facts_.features != assumed;
}

plan::Plan Planner::make_plan() {
    plan::Plan plan;
    do {
        plan = plan::make_plan({guest_, facts_, settings_});
    } while (check_assumptions(plan));
    if (service_ != nullptr && service_->failure) {
        plan.warnings.push_back({plan::Kind::service_lost, {service_->failure->what()}});
        const bool lacks_pages = !plan.problems.empty() && !plan.short_pools.empty();
        if (lacks_pages && service_->is_stalled()) {
            plan.problems.back().sequel.push_back({plan::Kind::stop_the_service});
        } else if (lacks_pages && service_->failure->code() == EACCES) {
            plan.problems.back().sequel.push_back({plan::Kind::service_out_of_reach});
        }
    }
    return plan;
}

void Planner::examine_paths() {
    facts_.paths.clear();
    for (const qemu::Backend& backend : guest_.backends) {
        if (backend.type == qemu::Backend::Type::file && !facts_.paths.contains(backend.mem_path)) {
            facts_.paths[backend.mem_path] = examine_path(backend.mem_path);
        }
    }
}

prealloc::PathFacts Planner::examine_path(std::string path) const {
    using Kind = prealloc::PathFacts::Kind;
    prealloc::PathFacts facts = prealloc::examine_path(root_, facts_.host, path);
    const bool foresees = guest_.run_by_libvirt && (foresees_directories_ || settings_.is_forecast);
    while (foresees && facts.kind != Kind::directory && facts.kind != Kind::file &&
           path.size() > 1) {
        path = prealloc::parent_directory(path);
        facts = prealloc::examine_path(root_, facts_.host, path);
    }
    return facts;
}

} // namespace launch
