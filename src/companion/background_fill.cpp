// The workers run at normal priority. One of lower priority is preempted inside one of the
// kernel's few hugetlb fault mutexes, and a vCPU that faults then waits for it.
#include "companion/background_fill.hpp"

#include "companion/adjust.hpp"
#include "companion/verify.hpp"
#include "prealloc/claims/returning_pages.hpp"
#include "prealloc/system/affinity.hpp"

#include <thread>

namespace companion {
namespace {

/// The thread that watches the workers wakes often, so it too stays off dedicated CPUs.
void stay_with(const prealloc::Crews& crews) {
    prealloc::IdSet cpus;
    for (const auto& [node, crew] : crews) {
        cpus |= crew.cpus;
    }
    try {
        prealloc::set_affinity(0, cpus);
    } catch (const prealloc::Error&) { // the plan has warned of that
    }
}

} // namespace

BackgroundFill::BackgroundFill(report::Outcome& outcome,
                               std::vector<prealloc::Descriptor>& for_qemu) {
    for (const plan::BackendPlan& item : outcome.plan.backends) {
        if (item.in_background) {
            targets_.push_back({&item});
        }
    }
    describe(outcome.plan);
    targets_.clear();
    outcome.background = record_;
    prealloc::FillerEntry entry = prealloc::register_filler();
    filler_entry_ = std::move(entry.for_helper);
    for_qemu.push_back(std::move(entry.for_guest));
    record_file_ =
        report::open_as_filler(for_qemu.emplace_back(report::create_fill_record()).get());
    publish();
}

std::vector<int> BackgroundFill::descriptors() const {
    return {record_file_.get(), filler_entry_.get()};
}

void BackgroundFill::describe(const plan::Plan& plan) {
    record_.addresses.clear();
    record_.planned.clear();
    record_.total_bytes = 0;
    for (const auto& [item, address, file] : targets_) {
        record_.addresses.push_back(address);
        record_.total_bytes += item->backend.size;
        prealloc::add_pages(record_.planned, plan.page_size_of(*item),
                            item->planned_pages(plan.base_page_size));
    }
}

void BackgroundFill::aim_at(Targets targets, const plan::Plan& plan) {
    targets_ = std::move(targets);
    describe(plan);
    publish();
}

bool BackgroundFill::drop_unplugged(qemu::Monitor& monitor, const plan::Plan& plan) {
    const auto plugged = monitor.plugged_backends();
    Targets left = targets_;
    if (std::erase_if(left, [&](const Target& each) {
            const qemu::Backend& backend = each.item->backend;
            return backend.use == qemu::Backend::Use::dimm && !plugged.contains(backend.id);
        }) == 0) {
        return false;
    }
    aim_at(std::move(left), plan);
    return true;
}

void BackgroundFill::run(Start& start, const QemuProcess& qemu, qemu::Monitor& monitor,
                         const std::function<void()>& meanwhile) {
    report::Outcome& outcome = start.outcome;
    meanwhile();
    // Whoever started QEMU has its first questions now.
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    borrow_cpus(start);
    stay_with(outcome.plan.crews);
    const auto may_go_on = [&] {
        monitor.listen({});
        if (monitor.take_event("BALLOON_CHANGE")) { // what it has given up would come back
            record_.note = "the guest's balloon has inflated";
        }
        return record_.note.empty() &&
               !(monitor.take_event("DEVICE_DELETED") && drop_unplugged(monitor, outcome.plan));
    };
    const auto carry_on = [&](const prealloc::FillProgress& /*progress*/) {
        meanwhile();
        return may_go_on();
    };
    // After an unplug it starts over, and soon passes the pages that are there.
    for (bool is_full = false; !is_full && record_.note.empty();) {
        try {
            follow_qemu(start, qemu);
            is_full = may_go_on() && fill_and_verify(targets_, qemu, start, carry_on);
        } catch (const prealloc::Error& error) {
            record_.note = drop_unplugged(monitor, outcome.plan) ? "" : error.what();
        }
    }

    record_.state = record_.note.empty() ? "full" : "stopped";
    record_.milliseconds =
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - began_)
            .count();
    for (const auto& [item, address, file] : targets_) {
        if (const auto found = outcome.placement.find(item->backend.id);
            found != outcome.placement.end()) {
            prealloc::add_pages(record_.found, outcome.plan.page_size_of(*item), found->second);
        }
    }
    outcome.background = record_;
    start.owed.reset();
    targets_.clear();
    filler_entry_.reset();
}

void BackgroundFill::publish() const {
    report::write_fill_record(record_file_.get(), record_);
}

void BackgroundFill::cancel(const std::string& why) {
    record_.state = "stopped";
    record_.note = why;
    publish();
}

} // namespace companion
