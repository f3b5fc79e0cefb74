// QEMU's own memory policy has the last word on a page's node. Pages that it may put elsewhere than
// planned, such as those that spill, could take what another backend is bound to. So they go in a
// later wave, as do backends that the guest can start without. Most guests have only one wave.

#include "launch/in_place.hpp"

#include "launch/backing.hpp"
#include "plan/steps.hpp"
#include "prealloc/error.hpp"
#include "qemu/processes.hpp"

#include <algorithm>

namespace launch {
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
    const auto found = job.foreign->populate({.count = 1}, job.page_size, 1);
    return found ? std::ranges::find(nodes, found->begin()->first) - nodes.begin() : 0;
}

void align_with_interleaving(const BackendPlan& item, const prealloc::Host& host, FillJob& job) {
    const auto nodes = (item.mapping_policy().nodes & host.self.allowed_nodes).ids();
    const auto first = first_interleaved_node(item, job, nodes);
    for (prealloc::Extent& extent : job.extents) {
        extent.node = nodes[(first + extent.first) % nodes.size()];
    }
}

/// By whether its backends are optional, and whether its pages may stray.
std::map<std::pair<bool, bool>, Wave> waves_of(const std::vector<Target>& targets, pid_t qemu,
                                               const prealloc::Host& host, const plan::Plan& plan) {
    std::map<std::pair<bool, bool>, Wave> waves;
    for (const auto& [item, address] : targets) {
        for (const bool may_stray : {false, true}) {
            FillJob job = item->fill_job();
            job.foreign = {qemu, address, item->page_size != 0, "backend " + item->backend.id};
            std::erase_if(job.extents, [&, item = item](const prealloc::Extent& extent) {
                return plan::lands_as_planned(host, plan, *item, extent) == may_stray;
            });
            if (job.extents.empty()) {
                continue;
            }
            if (item->page_size == 0 &&
                item->mapping_policy().mode == prealloc::Policy::interleave &&
                job.extents.front().stride <= job.extents.size()) {
                align_with_interleaving(*item, host, job);
            }
            Wave& wave = waves[{!item->must_fit() && !item->in_background, may_stray}];
            wave.items.push_back(item);
            wave.jobs.push_back(std::move(job));
        }
    }
    return waves;
}

/// `progress` has the totals of all waves, and what the earlier ones have done.
std::optional<std::vector<prealloc::PageCounts>> run_wave(const Wave& wave,
                                                          const prealloc::Crews& crews,
                                                          prealloc::FillProgress& progress,
                                                          const CarryOn& carry_on) {
    const prealloc::FillProgress before = progress;
    const std::chrono::milliseconds interval(wave.items.front()->in_background ? 10 : 100);
    prealloc::Fill fill(wave.jobs, crews);
    for (bool has_ended = false; !has_ended;) {
        has_ended = fill.wait_for(interval);
        for (const auto& [node, state] : fill.progress()) {
            progress[node].done_bytes = before.at(node).done_bytes + state.done_bytes;
        }
        if (!has_ended && !carry_on(progress)) {
            return std::nullopt;
        }
    }
    return fill.finish();
}

/// The workers ask after one ordinary page in 512, which misleads where they are interleaved.
void recount_ordinary_pages(const std::vector<Target>& targets, const QemuProcess& qemu,
                            Outcome& outcome) {
    if (std::ranges::all_of(targets,
                            [](const Target& each) { return each.item->page_size != 0; })) {
        return;
    }
    const auto mappings = qemu::read_mappings({}, qemu.directory());
    for (const auto& [item, address] : targets) {
        const auto placed = outcome.placement.find(item->backend.id);
        if (placed != outcome.placement.end() && mappings.contains(address)) {
            placed->second = mappings.at(address).pages;
        }
    }
}

/// The kernel walks every page for this, so it is not asked where it gives only small ones.
void read_back_page_sizes(const std::vector<Target>& targets, const QemuProcess& qemu,
                          Outcome& outcome) {
    std::map<std::uint64_t, std::uint64_t> huge;
    for (const auto& [item, address] : targets) {
        if (item->page_size == 0 && outcome.placement.contains(item->backend.id)) {
            if (huge.empty() && !item->has_small_pages) {
                huge = qemu::read_transparent_huge_bytes({}, qemu.directory());
            }
            outcome.transparent_huge_bytes[item->backend.id] =
                huge.contains(address) ? huge.at(address) : 0;
        }
    }
}

} // namespace

bool fill_in_place(const std::vector<Target>& targets, const QemuProcess& qemu,
                   const prealloc::Host& host, Outcome& outcome, const CarryOn& carry_on) {
    const auto waves = waves_of(targets, qemu.pid(), host, outcome.plan);
    prealloc::FillProgress progress;
    for (const auto& [kind, wave] : waves) {
        for (const FillJob& job : wave.jobs) {
            for (const prealloc::Extent& extent : job.extents) {
                progress[extent.node].total_bytes += job.bytes_in(extent);
            }
        }
    }
    std::map<std::string, prealloc::PageCounts> placement;
    std::set<const BackendPlan*> strays;
    for (const auto& [kind, wave] : waves) {
        const auto [is_optional, may_stray] = kind;
        try {
            const auto found = run_wave(wave, outcome.plan.crews, progress, carry_on);
            if (!found) {
                return false;
            }
            for (std::size_t index = 0; index < found->size(); ++index) {
                plan::add_to(placement[wave.items[index]->backend.id], (*found)[index]);
            }
            strays.insert(wave.items.begin(), may_stray ? wave.items.end() : wave.items.begin());
        } catch (const prealloc::OutOfPages& error) {
            if (!is_optional) {
                throw;
            }
            outcome.plan.warnings.push_back({plan::Kind::left_unfilled, {error.what()}});
            for (const auto& [item, address] : targets) {
                if (!item->must_fit()) {
                    placement.erase(item->backend.id);
                }
            }
            break;
        }
    }
    for (const auto& [item, address] : targets) {
        if (const auto found = placement.find(item->backend.id);
            found != placement.end() && item->page_size != 0 && !strays.contains(item)) {
            note_misplacement(*item, found->second, outcome.plan);
        }
    }
    outcome.placement.merge(placement);
    read_back_page_sizes(targets, qemu, outcome);
    if (host.memory_nodes().size() > 1) {
        recount_ordinary_pages(targets, qemu, outcome);
    }
    return true;
}

} // namespace launch
