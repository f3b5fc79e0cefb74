// QEMU's own memory policy has the last word on a page's node. Pages that it may put elsewhere than
// planned, such as those that spill, could take what another backend is bound to. So they go in a
// later wave, as do backends that the guest can start without. Most guests have only one wave.
#include "companion/in_place.hpp"

#include "companion/room_watch.hpp"
#include "companion/sentry.hpp"
#include "plan/cpus/steps.hpp"
#include "prealloc/fill/collapser.hpp"
#include "prealloc/system/error.hpp"
#include "warm/client.hpp"

#include <algorithm>
#include <chrono>

#include <unistd.h>

namespace companion {
namespace {

using plan::BackendPlan;
using prealloc::FillJob;

struct Wave {
    std::vector<const BackendPlan*> items;
    std::vector<FillJob> jobs;
};

/// The kernel interleaves hugepages by their place in the backend. For ordinary memory it starts
/// from the address if that is anonymous, and else from a number that only a touch reveals.
std::uint64_t first_interleaved_node(const BackendPlan& item, const FillJob& job,
                                     const std::vector<int>& nodes) {
    if (item.backend.type == qemu::Backend::Type::ram && !item.backend.share) {
        return job.foreign->address / job.page_size % nodes.size();
    }
    const auto touch = [&](const prealloc::ForeignMemory& memory) {
        return memory.populate({.count = 1}, job.page_size, 1);
    };
    const auto found =
        job.foreign->collapse
            ? touch(prealloc::Collapser(*job.foreign, job.page_size, job.size).view())
            : touch(*job.foreign);
    return found ? std::ranges::find(nodes, found->begin()->first) - nodes.begin() : 0;
}

void align_with_interleaving(const BackendPlan& item, const prealloc::Host& host, FillJob& job) {
    const auto nodes = (item.mapping_policy().nodes & host.self.allowed_nodes).ids();
    const auto first = first_interleaved_node(item, job, nodes);
    for (prealloc::Extent& extent : job.extents) {
        extent.node = nodes[(first + extent.first) % nodes.size()];
    }
}

/// Pages that we make through a mapping of our own count against our cgroup, and not QEMU's.
bool is_charged_like(const QemuProcess& qemu, const prealloc::Host& host) {
    const auto payer = [&](const std::string& process) {
        // A threaded cgroup, such as libvirt's for an emulator, has no memory controller of its
        // own.
        auto lineage = prealloc::find_cgroup({}, host.mounts, "memory", process).lineage;
        while (lineage.size() > 1 &&
               ::access((lineage.back() + "/memory.stat").c_str(), F_OK) != 0) {
            lineage.pop_back();
        }
        return lineage;
    };
    return payer("self") == payer(std::string(prealloc::base_name(qemu.directory())));
}

/// By whether its backends may stay unfilled, and whether its pages may land elsewhere.
std::map<std::pair<bool, bool>, Wave> waves_of(const Targets& targets, const QemuProcess& qemu,
                                               const prealloc::Host& host, const plan::Plan& plan,
                                               Strays strays) {
    std::map<std::pair<bool, bool>, Wave> waves;
    for (const auto& [item, address, file] : targets) {
        for (const bool may_land_elsewhere : {false, true}) {
            FillJob job = item->fill_job();
            job.foreign = {qemu.pid(), address, item->page_size != 0, "backend " + item->backend.id,
                           item->has_fixed_places() ? strays : Strays::stay};
            std::erase_if(job.extents, [&, item = item](const prealloc::Extent& extent) {
                return plan::lands_as_planned(host, plan, *item, extent) == may_land_elsewhere;
            });
            if (job.extents.empty()) {
                continue;
            }
            if (item->is_collapsed && address % job.page_size == 0 &&
                strays != Strays::seek_and_move) {
                job.foreign->collapse = {file && is_charged_like(qemu, host) ? file->get() : -1,
                                         item->has_fixed_places() ? 1 : job.extents.front().stride};
            }
            if (item->page_size == 0 &&
                item->mapping_policy().mode == prealloc::Policy::interleave &&
                job.extents.front().stride <= job.extents.size()) {
                align_with_interleaving(*item, host, job);
            }
            Wave& wave = waves[{!item->must_fit() && !item->in_background, may_land_elsewhere}];
            wave.items.push_back(item);
            wave.jobs.push_back(std::move(job));
        }
    }
    return waves;
}

/// The progress of all waves together.
class Tally {
public:
    void expect(const Wave& wave) {
        for (const FillJob& job : wave.jobs) {
            for (const prealloc::Extent& extent : job.extents) {
                totals_[extent.node].total_bytes += job.bytes_in(extent);
            }
        }
    }
    void begin_wave() { earlier_ = filled_; }
    void note(const Wave& wave, const std::vector<prealloc::PageCounts>& done) {
        filled_ = earlier_;
        for (std::size_t index = 0; index < done.size(); ++index) {
            plan::add_to(filled_[wave.items[index]->backend.id], done[index]);
        }
    }
    [[nodiscard]] const FilledBytes& filled() const { return filled_; }
    [[nodiscard]] prealloc::FillProgress progress() const {
        prealloc::FillProgress progress = totals_;
        for (const auto& [id, by_node] : filled_) {
            for (const auto& [node, bytes] : by_node) {
                progress[node].done_bytes += bytes;
            }
        }
        return progress;
    }

private:
    prealloc::FillProgress totals_;
    FilledBytes earlier_;
    FilledBytes filled_;
};

/// Where each job's pages are; nothing if it was stopped.
std::optional<std::vector<prealloc::PageCounts>> run_wave(const Wave& wave,
                                                          const prealloc::Crews& crews,
                                                          Tally& tally, const RoomWatch& room,
                                                          const std::function<bool()>& may_go_on) {
    const std::chrono::milliseconds interval(wave.items.front()->in_background ? 10 : 20);
    tally.begin_wave();
    prealloc::Fill fill(wave.jobs, crews, 3 * interval); // never far ahead of the count of room
    for (bool has_ended = false; !has_ended;) {
        fill.move_nothing_to(room.full_nodes());
        has_ended = fill.wait_for(interval);
        tally.note(wave, fill.done_by_job());
        if (!has_ended && !may_go_on()) {
            return std::nullopt;
        }
    }
    return fill.finish();
}

} // namespace

bool fill_in_place(const Targets& targets, const QemuProcess& qemu, Start& start,
                   const CarryOn& carry_on, Strays strays) {
    report::Outcome& outcome = start.outcome;
    RoomWatch room(start, qemu, targets);
    room.update({});
    std::optional<FirstToBeKilled> first;
    if (std::ranges::any_of(targets,
                            [](const Target& each) { return each.item->page_size == 0; })) {
        first.emplace();
    }
    const auto waves = waves_of(targets, qemu, start.facts.host, outcome.plan, strays);
    Tally tally;
    for (const auto& [kind, wave] : waves) {
        tally.expect(wave);
    }
    const auto may_go_on = [&] {
        const bool is_wanted = carry_on(tally.progress());
        if (is_wanted) {
            room.update(tally.filled());
        }
        return is_wanted;
    };
    std::map<std::string, prealloc::PageCounts> placement;
    std::set<const BackendPlan*> spilling;
    for (const auto& [kind, wave] : waves) {
        const auto [may_stay_unfilled, may_land_elsewhere] = kind;
        try {
            const auto found = run_wave(wave, outcome.plan.crews, tally, room, may_go_on);
            if (!found) {
                return false;
            }
            for (std::size_t index = 0; index < found->size(); ++index) {
                plan::add_to(placement[wave.items[index]->backend.id], (*found)[index]);
            }
            spilling.insert(wave.items.begin(),
                            may_land_elsewhere ? wave.items.end() : wave.items.begin());
        } catch (const prealloc::OutOfPages& error) {
            if (!may_stay_unfilled) {
                throw;
            }
            outcome.plan.warnings.push_back(plan::notice(
                "{}; no preallocation is asked for, so the guest starts without the rest",
                error.what()));
            for (const auto& [item, address, file] : targets) {
                if (!item->must_fit()) {
                    placement.erase(item->backend.id);
                }
            }
            break;
        }
    }
    for (const auto& [item, address, file] : targets) {
        const auto found = placement.find(item->backend.id);
        if (found == placement.end()) {
            continue;
        }
        prealloc::find_unknown_nodes(found->second, qemu.directory(), address);
        if (item->page_size != 0 && !spilling.contains(item)) {
            report::note_misplacement(*item, found->second, outcome.plan);
        }
    }
    outcome.placement.merge(placement);
    return true;
}

} // namespace companion
