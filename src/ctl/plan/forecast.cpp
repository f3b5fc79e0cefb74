#include "ctl/plan/forecast.hpp"

#include "ctl/plan/preview.hpp"
#include "prealloc/claims/owed_pages.hpp"
#include "report/recorder.hpp"
#include "survey/reading.hpp"
#include "survey/survey.hpp"

#include <algorithm>
#include <deque>

namespace ctl {
namespace {

/// What a `plan::Inputs` refers to.
struct Gathered {
    Member* member;
    qemu::Guest guest;
    plan::Settings settings;
    plan::Facts facts;
};

Gathered gather(Member& member, survey::ServiceSession& service, const prealloc::Sysroot& root) {
    const survey::Request& request = member.request;
    Gathered gathered{&member, survey::read_guest_or_explain(request.argv), request.settings, {}};
    if (!request.why_disabled.empty()) {
        gathered.settings = plain_qemu_settings(request.settings);
    }
    gathered.facts =
        survey::Survey::take(gathered.guest, gathered.settings, "", &service, root).facts();
    return gathered;
}

plan::Ledger ledger_of_host(survey::ServiceSession& service, const prealloc::Sysroot& root) {
    const auto answer = root.is_live() ? service.count_stock(warm::Count::glance) : std::nullopt;
    plan::Ledger ledger(prealloc::read_host(root),
                        answer ? warm::summary_of(answer->entries, "") : plan::StockSummary{},
                        root.is_live() ? prealloc::read_owed() : prealloc::Owed{});
    ledger.cgroup_limits.clear(); // ours are not the domains'
    return ledger;
}

/// A wrapped domain has the service give up its stock. Plain QEMU finds only the free pages.
void note_reliance_on_stock(std::vector<Member>& members, const plan::Ledger& ledger) {
    prealloc::PoolCounts taken;
    for (Member& member : members) {
        bool relies = false;
        for (const auto& [id, count] :
             member.admission ? member.admission->pages : prealloc::PoolCounts{}) {
            const plan::NodePages pages = ledger.pools.at(id.page_size).on(id.node);
            taken[id] += count;
            relies = relies || (taken[id] > pages.free && pages.available() > pages.free);
        }
        if (relies && !member.is_wrapped) {
            member.admission->problems.push_back(
                plan::notice("it needs pages that the service holds, which plain QEMU cannot take; "
                             "first use 'qemu-prealloc enable' or 'drain'"));
        }
    }
}

} // namespace

std::size_t Forecast::misfits() const {
    return std::ranges::count_if(members, [](const Member& member) { return !member.fits(); });
}

Forecast forecast(std::vector<Member> members, const std::string& socket,
                  const prealloc::Sysroot& root) {
    survey::ServiceSession session(socket);
    std::deque<Gathered> stopped;
    std::vector<plan::Inputs> inputs;
    for (Member& member : members) {
        const survey::Request& request = member.request;
        try {
            if (!member.is_running && member.why_unknown.empty()) {
                const Gathered& gathered = stopped.emplace_back(gather(member, session, root));
                inputs.push_back({gathered.guest, gathered.facts, gathered.settings});
                member.start =
                    kind_of_start(plan::make_plan(inputs.back()), request.settings, false);
            } else if (!request.argv.empty() && root.is_live()) {
                member.start = kind_of_start(
                    preview_restart(survey::read_guest_or_explain(request.argv), request.settings,
                                    "", process_of(member.uuid), session),
                    request.settings, true);
            }
            if (!request.why_disabled.empty()) {
                member.start = report::kind_name(report::StartKind::unchanged);
            }
        } catch (const prealloc::Error& error) {
            member.why_unknown = member.is_running ? "" : error.what();
        }
    }
    const plan::Ledger ledger = ledger_of_host(session, root);
    plan::Fleet fleet = plan::plan_fleet(inputs, ledger);
    for (std::size_t index = 0; index < stopped.size(); ++index) {
        Member& member = *stopped[index].member;
        member.admission = std::move(fleet.admissions[index]);
        member.start = member.admission->starts() ? member.start : "";
        if (const auto& failure = session.failure) {
            member.admission->warnings.push_back(
                plan::notice("{}; going on without it", failure->what()));
        }
    }
    note_reliance_on_stock(members, ledger);
    return {std::move(members), std::move(fleet.pools), std::move(fleet.cpu_shortages),
            std::move(fleet.excess)};
}

} // namespace ctl
