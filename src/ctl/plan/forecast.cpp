#include "ctl/plan/forecast.hpp"

#include "ctl/plan/preview.hpp"
#include "ctl/plan/shared_devices.hpp"
#include "prealloc/claims/owed_pages.hpp"
#include "prealloc/system/text.hpp"
#include "report/start_record.hpp"
#include "survey/reading.hpp"
#include "survey/survey.hpp"

#include <algorithm>
#include <deque>

namespace ctl {
namespace {

/// A member with all that is needed to plan it.
struct Surveyed {
    Member* member;
    qemu::Guest guest;
    plan::Settings settings;
    plan::Facts facts = {};
    std::optional<Release> release = {}; ///< if it is running on this host
    std::vector<StrictBinding> bindings = {};
};

/// Also enters the kind of start that the member would have by itself.
Surveyed survey_member(Member& member, survey::ServiceSession& service,
                       const prealloc::Sysroot& root) {
    const survey::Request& request = member.request;
    const bool is_enabled = request.why_disabled.empty();
    Surveyed own{&member, survey::read_guest_or_explain(request.argv),
                 is_enabled ? request.settings : plain_qemu_settings(request.settings)};
    own.facts = survey::Survey::take(own.guest, own.settings, "", &service, root).facts();
    plan::Facts alone = own.facts;
    if (member.is_running && root.is_live()) {
        own.release.emplace(process_of(member.uuid)).add_to(alone);
    }
    const plan::Plan plan = plan::make_plan({own.guest, alone, own.settings});
    member.start = is_enabled ? kind_of_start(plan, request.settings, member.is_running)
                              : std::string(report::kind_name(report::StartKind::unchanged));
    own.bindings = strict_bindings_of(member.name, plan, own.facts.host, own.settings);
    return own;
}

DeviceUser device_user_of(const Surveyed& own) {
    DeviceUser user;
    for (const qemu::HostDevice& device : own.guest.devices.passed_through) {
        if (const std::string& path =
                device.sysfs_path.empty() ? device.device_file : device.sysfs_path;
            !path.empty() && !path.starts_with("/proc/")) {
            user.devices.emplace(prealloc::base_name(path));
        }
    }
    for (const qemu::Backend& backend : own.guest.backends) {
        user.ram_bytes += backend.is_guest_ram() ? backend.size : 0;
    }
    return user;
}

plan::Ledger ledger_of(const prealloc::Host& host, const prealloc::Owed& owed,
                       survey::ServiceSession& service, const prealloc::Sysroot& root) {
    const auto answer = root.is_live() ? service.count_stock(warm::Count::glance) : std::nullopt;
    plan::Ledger ledger(host, answer ? warm::summary_of(answer->entries, "") : plan::StockSummary{},
                        owed);
    ledger.cgroup_limits.clear(); // ours are not the domains'
    return ledger;
}

/// A wrapped domain has the service give up its stock. Plain QEMU finds only the free pages.
void note_reliance_on_stock(const std::vector<Member*>& members, const plan::Ledger& ledger,
                            Fleet& fleet) {
    prealloc::PoolCounts taken;
    for (std::size_t index = 0; index < members.size(); ++index) {
        Admission& admission = fleet.admissions[index];
        bool relies = false;
        for (const auto& [id, count] : admission.pages) {
            const plan::NodePages pages = ledger.pools.at(id.page_size).on(id.node);
            taken[id] += count;
            relies = relies || (taken[id] > pages.free && pages.available() > pages.free);
        }
        if (relies && !members[index]->is_wrapped) {
            admission.problems.push_back(
                plan::notice("it needs pages that the service holds, which plain QEMU cannot take; "
                             "first use 'qemu-prealloc enable' or 'drain'"));
        }
    }
}

void raise_to(std::uint64_t& figure, std::uint64_t least) {
    figure = std::max(figure, least);
}

/// Each member's verdict, and each figure, is the worst of any set of guests.
void enter_fleet(const Fleet& fleet, const std::vector<Member*>& members,
                 const plan::Ledger& present, Forecast& forecast) {
    for (std::size_t index = 0; index < members.size(); ++index) {
        std::optional<Admission>& known = members[index]->admission;
        if (!known || (known->fits() && !fleet.admissions[index].fits())) {
            known = fleet.admissions[index];
        }
    }
    for (const PoolBalance& each : fleet.pools) {
        PoolBalance& balance = forecast.pools.try_emplace(each.pool, each).first->second;
        balance.available = present.pools.at(each.pool.page_size).on(each.pool.node).available();
        raise_to(balance.wanted, each.wanted);
        raise_to(balance.missing, each.missing);
    }
    for (const CpuShortage& each : fleet.cpu_shortages) {
        raise_to(forecast.cpu_shortages.try_emplace(each.cpus, each).first->second.missing,
                 each.missing);
    }
    for (const auto& [node, bytes] : fleet.excess) {
        raise_to(forecast.excess[node], bytes);
    }
    for (const auto& [node, bytes] : fleet.resident_bytes) {
        raise_to(forecast.nodes[node].wanted, bytes);
    }
}

void enter_bindings(const std::vector<StrictBinding>& bindings, const plan::Room& room,
                    Forecast& forecast) {
    for (const auto& [node, bytes] : bound_bytes_by_node(bindings)) {
        raise_to(forecast.nodes[node].bound, bytes);
    }
    for (auto& [nodes, load] : find_overbound_nodes(bindings, room.capacity_bytes)) {
        if (OverboundNodes& worst = forecast.overbound[nodes];
            load.bound_bytes > worst.bound_bytes) {
            worst = std::move(load);
        }
    }
}

/// Plans the guests of `together` that are not running, once the running ones outside it have
/// stopped.
void plan_together(const std::vector<Surveyed>& all, const GuestSet& together,
                   const plan::Ledger& present, const plan::Room& room, Forecast& forecast) {
    std::vector<const Release*> stopping;
    plan::Ledger ledger = present;
    for (std::size_t index = 0; index < all.size(); ++index) {
        if (const auto& release = all[index].release; release && !together.contains(index)) {
            stopping.push_back(&*release);
            release->add_to(ledger);
        }
    }
    std::deque<plan::Facts> facts;
    std::vector<plan::Inputs> inputs;
    std::vector<Member*> starting;
    std::vector<StrictBinding> bindings;
    for (const std::size_t index : together) {
        const Surveyed& own = all[index];
        bindings.insert(bindings.end(), own.bindings.begin(), own.bindings.end());
        if (!own.member->is_running) {
            inputs.push_back({own.guest, facts.emplace_back(own.facts), own.settings});
            starting.push_back(own.member);
            for (const Release* release : stopping) {
                release->add_to(facts.back());
            }
        }
    }
    Fleet fleet = plan_fleet(inputs, ledger);
    note_reliance_on_stock(starting, present, fleet);
    enter_fleet(fleet, starting, present, forecast);
    enter_bindings(bindings, room, forecast);
}

} // namespace

std::size_t Forecast::misfits() const {
    return std::ranges::count_if(members, [](const Member& member) { return !member.fits(); });
}

Forecast forecast(std::vector<Member> members, const std::string& socket,
                  const prealloc::Sysroot& root) {
    Forecast forecast;
    forecast.members = std::move(members);
    survey::ServiceSession session(socket);
    std::vector<Surveyed> surveyed;
    std::vector<DeviceUser> users;
    for (Member& member : forecast.members) {
        try {
            if (!member.request.argv.empty()) {
                surveyed.push_back(survey_member(member, session, root));
                users.push_back(device_user_of(surveyed.back()));
            }
        } catch (const prealloc::Error& error) {
            member.why_unknown = member.is_running ? "" : error.what();
        }
    }
    for (const auto& [device, guests] : shared_devices(users)) {
        for (const std::size_t index : guests) {
            forecast.shared_devices[device].push_back(surveyed[index].member->name);
        }
    }

    const prealloc::Host host = prealloc::read_host(root);
    const prealloc::Owed owed = root.is_live() ? prealloc::read_owed() : prealloc::Owed{};
    const plan::Ledger ledger = ledger_of(host, owed, session, root);
    const plan::Room room(host, {}, {}, owed);
    for (const GuestSet& together :
         users.empty() ? std::set<GuestSet>{GuestSet{}} : sets_that_run_together(users)) {
        plan_together(surveyed, together, ledger, room, forecast);
    }
    for (const int node : host.memory_nodes()) {
        forecast.nodes[node].total = room.capacity_bytes.at(node);
        forecast.nodes[node].free = room.free_bytes.at(node);
    }
    // A copy of /sys need not say how much memory a node has.
    std::erase_if(forecast.nodes,
                  [&](const auto& each) { return !host.nodes.at(each.first).total_bytes; });

    for (Member& member : forecast.members) {
        if (member.admission && !member.admission->starts()) {
            member.start.clear();
        }
        if (member.admission && session.failure) {
            member.admission->warnings.push_back(
                plan::notice("{}; going on without it", session.failure->what()));
        }
    }
    return forecast;
}

} // namespace ctl
