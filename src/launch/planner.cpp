#include "launch/planner.hpp"

#include "launch/owed_pages.hpp"
#include "launch/pool_keeper.hpp"
#include "launch/probe.hpp"
#include "launch/program.hpp"
#include "launch/reading.hpp"
#include "launch/restrictions.hpp"
#include "launch/tracing.hpp"
#include "plan/headroom.hpp"
#include "plan/steps.hpp"
#include "prealloc/affinity.hpp"
#include "prealloc/text.hpp"
#include "qemu/processes.hpp"

#include <algorithm>
#include <thread>
#include <utility>

namespace launch {
namespace {

using prealloc::IdSet;

std::map<int, std::uint64_t> promised_bytes(const prealloc::Sysroot& root) {
    std::map<int, std::uint64_t> bytes;
    for (const auto& process : qemu::find_processes(root)) {
        const auto guest = qemu::described_guest(root, process).value_or(qemu::Guest{});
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
    read_host();
    examine_paths();
    const bool uses_pools =
        !facts_.is_running && plan::may_use_hugepages({guest, facts_, settings});
    require_whole_view(root_, facts_.host, uses_pools);
    const prealloc::Host& host = facts_.host;
    const bool wants_more_cpus =
        guest.run_by_libvirt &&
        !host.self.cpu_mask.includes(host.online_cpus - host.isolated_cpus) &&
        (guest.has_resident_ram() || settings.always_preallocates);
    if (root_.is_live() && (settings.dedicates_cpus() || uses_pools || wants_more_cpus)) {
        service_ = service;
    }
    if (root_.is_live() && settings.grow_pool && !settings.domain) {
        why_we_cannot_grow_ = why_cannot_grow(facts_.host);
    } else if (root_.is_live() && settings.grow_pool && !settings.domain->runs_as_root) {
        why_we_cannot_grow_ = "libvirt does not run QEMU as root, and no service is running";
    }
    read_ledger(warm::Count::glance);
    prospect_ = plan::prospect_of({guest, facts_, settings});
    if (root_.is_live() && prospect_.may_change_the_line) {
        probe_surroundings();
    }
}

void Planner::read_host() {
    facts_.host = prealloc::read_host(root_);
    facts_.base_page_size = prealloc::read_base_page_size(root_);
    if (guest_.has_resident_ram() || settings_.always_preallocates || settings_.is_forecast) {
        facts_.small_pages = prealloc::read_small_pages(root_);
    }
    if (settings_.domain) {
        confine_as_libvirt_will(*settings_.domain, facts_.host);
    } else {
        facts_.restrictions = read_restrictions(root_, facts_.host, guest_, settings_);
    }
    facts_.restrictions.runs_a_script = root_.is_live() && is_script(program_);
    facts_.is_running = root_.is_live() && is_cpr_exec();
    if (facts_.is_running) {
        claims_ = prealloc::CpuClaims::inherited();
        facts_.adopted_cpus = claims_ ? claims_->held() : IdSet{};
    }
    if (settings_.pin == plan::PinMode::one_to_one || settings_.threads != 0) {
        facts_.host.cores = prealloc::read_cores(root_, facts_.host.online_cpus);
    }

    facts_.devices = plan::sites_of(root_, guest_.devices);
    for (const plan::DeviceSite& device : facts_.devices) {
        facts_.device_nodes |= device.nodes;
        if (device.guest_node && guest_.has_node_backends) {
            facts_.cell_device_nodes[*device.guest_node] |= device.nodes;
        }
    }
    if (settings_.auto_nodes && settings_.hugepages == 0 && facts_.host.nodes.size() > 1) {
        try {
            facts_.promised_bytes = promised_bytes(root_);
        } catch (const prealloc::Error&) { // a confined launcher may not look at other guests
        }
    }
    facts_.free_descriptors =
        free_descriptors(plan::most_descriptors(guest_), plan::descriptors_under_load(guest_));
}

void Planner::probe_surroundings() {
    plan::Restrictions& restrictions = facts_.restrictions;
    if (prospect_.may_pin || facts_.host.nodes.size() > 1) {
        restrictions.may_set_affinity = prealloc::may_set_affinity();
    }
    if (!program_.empty()) {
        facts_.features = probe_features(program_);
        restrictions.may_close_descriptors = !is_recent_qemu(program_);
    }
    if (!program_.empty() && !settings_.domain) {
        restrictions.spare_threads = spare_threads(
            facts_.host.mounts, guest_, plan::threads_worth_counting({guest_, facts_, settings_}));
    }
    if (prospect_.may_trace) {
        read_tracing_limits(program_, guest_, settings_, restrictions);
    }
    if (prospect_.may_trace && !settings_.is_forecast &&
        plan::why_not_in_place({guest_, facts_, settings_}).empty()) {
        restrictions.why_untraceable = try_tracing();
        restrictions.has_failed_to_trace = !restrictions.why_untraceable.empty();
    }
}

void Planner::count_pages() {
    prealloc::Host& host = facts_.host;
    host.self.limits = prealloc::read_hugetlb_limits(root_, host.mounts, host.page_sizes(), "self");
    examine_paths();
    read_ledger(warm::Count::held);
}

void Planner::read_ledger(warm::Count count) {
    auto answer = service_ != nullptr ? service_->count_stock(count) : std::nullopt;
    // Before the pools, or a page that is filled in between would seem both free and not owed.
    const auto owed = root_.is_live() ? read_owed_pages() : prealloc::PoolCounts{};
    if (count == warm::Count::held) { // after the stock, so that pages that it frees are not missed
        facts_.host.pools = prealloc::read_pools(root_);
    }
    facts_.has_service = answer.has_value();
    facts_.may_have_stock = answer || (service_ != nullptr && service_->failure);
    facts_.restrictions.why_cannot_grow = answer ? "" : why_we_cannot_grow_;
    facts_.update_ledger(
        answer ? warm::summary_of(answer->entries, guest_.name) : plan::StockSummary{}, owed);
    if (!claims_ && answer) { // ours may be a container's own, which other guests do not see
        claims_.emplace(std::move(answer->claims));
    }
    note_claims(owed);
}

void Planner::read_claims() {
    note_claims(read_owed_pages());
}

void Planner::note_claims(const prealloc::PoolCounts& owed) {
    for (const auto& [pool, pages] : owed) {
        if (pool.page_size == facts_.base_page_size) {
            facts_.owed_bytes[pool.node] = pages * pool.page_size;
        }
    }
    try {
        if (!claims_ && root_.is_live()) {
            claims_.emplace();
        }
        facts_.claimed_cpus = claims_ ? claims_->held_by_others() : IdSet{};
    } catch (const prealloc::Error&) { // whoever needs to claim a CPU will say so
    }
}

bool Planner::service_grows() const {
    return facts_.has_service &&
           (!why_we_cannot_grow_.empty() || !facts_.restrictions.helpers_die_with.empty());
}

bool Planner::has_pages_for(const plan::Facts& facts) const {
    return plan::make_plan({guest_, facts, settings_}).short_pools.empty();
}

bool Planner::owed_pages_were_stale() const {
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
    prealloc::PoolCounts now = read_owed_pages();
    for (auto& [pool, pages] : paid) {
        pages = prealloc::left_after(pages, now[pool]);
    }
    return fits_once_paid();
}

bool Planner::may_need_the_service() const {
    if (service_ == nullptr || !service_->failure || has_pages_for(facts_)) {
        return false;
    }
    plan::Facts hopeful = facts_;
    hopeful.ledger = facts_.ledger.with_used_pages_as_stock();
    hopeful.restrictions.why_cannot_grow.clear();
    return has_pages_for(hopeful);
}

plan::Plan Planner::make_plan() const {
    plan::Plan plan = plan::make_plan({guest_, facts_, settings_});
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
    const bool foresees = guest_.run_by_libvirt && settings_.is_forecast;
    // libvirt makes a domain's directory only when it starts the domain.
    while (foresees && facts.kind != Kind::directory && facts.kind != Kind::file &&
           path.size() > 1) {
        path = prealloc::parent_directory(path);
        facts = prealloc::examine_path(root_, facts_.host, path);
    }
    return facts;
}

} // namespace launch
