// The workers run at the guest's own priority. One of lower priority is preempted inside one of
// the kernel's few hugetlb fault mutexes, and a vCPU that faults then waits for it.

#include "launch/background_fill.hpp"

#include "prealloc/text.hpp"

#include <algorithm>

namespace launch {
namespace {

using prealloc::left_after;

std::uint64_t page_size_of(const plan::BackendPlan& item, const plan::Plan& plan) {
    return item.page_size != 0 ? item.page_size : plan.base_page_size;
}

void describe(const std::vector<Target>& targets, const plan::Plan& plan,
              record::FillRecord& record) {
    record.addresses.clear();
    record.planned.clear();
    record.total_bytes = 0;
    for (const auto& [item, address] : targets) {
        record.addresses.push_back(address);
        record.total_bytes += item->backend.size;
        prealloc::add_pages(record.planned, page_size_of(*item, plan),
                            item->planned_pages(plan.base_page_size));
    }
}

} // namespace

BackgroundFill::BackgroundFill(Outcome& outcome, Inheritance& inheritance)
    : outcome_(outcome), record_(outcome.background.emplace()) {
    for (const plan::BackendPlan& item : outcome.plan.backends) {
        if (item.in_background) {
            targets_.push_back({&item});
        }
    }
    describe(targets_, outcome.plan, record_);
    owed_pages_ = record_.planned;
    owed_.publish(owed_pages_);
    HolderEntry entry = register_page_holder();
    holder_entry_ = std::move(entry.for_helper);
    inheritance.held.push_back(std::move(entry.for_guest));
    record_file_ =
        record::open_as_filler(inheritance.held.emplace_back(record::create_fill_record()).get());
    record::write_fill_record(record_file_.get(), record_);
}

std::vector<int> BackgroundFill::descriptors() const {
    return {record_file_.get(), holder_entry_.get(), owed_.descriptor()};
}

void BackgroundFill::aim_at(std::vector<Target> targets) {
    targets_ = std::move(targets);
    describe(targets_, outcome_.plan, record_);
    record::write_fill_record(record_file_.get(), record_);
}

void BackgroundFill::publish_owed(const prealloc::FillProgress& progress, const QemuProcess& qemu) {
    // Only QEMU's count has what the guest has touched, and only the progress knows the nodes.
    const auto untouched =
        left_after(outcome_.plan.qemu_demand().mapped_bytes,
                   prealloc::labelled_number(qemu.status(), "HugetlbPages:") * prealloc::KiB);
    std::map<std::uint64_t, prealloc::PageCounts> by_size;
    owed_pages_ = still_owed(owed_pages_, progress);
    for (const auto& [pool, count] : owed_pages_) {
        by_size[pool.page_size][pool.node] = count;
    }
    prealloc::PoolCounts pages;
    for (const auto& [page_size, counts] : by_size) {
        const bool is_ordinary = page_size == outcome_.plan.base_page_size;
        prealloc::add_pages(pages, page_size,
                            is_ordinary ? counts : plan::spread(untouched / page_size, counts));
    }
    owed_.publish(pages);
}

bool BackgroundFill::drop_unplugged(qemu::Monitor& monitor) {
    const auto plugged = monitor.plugged_backends();
    std::vector<Target> left = targets_;
    if (std::erase_if(left, [&](const Target& each) {
            const qemu::Backend& backend = each.item->backend;
            return backend.use == qemu::Backend::Use::dimm && !plugged.contains(backend.id);
        }) == 0) {
        return false;
    }
    aim_at(std::move(left));
    return true;
}

void BackgroundFill::run(const QemuProcess& qemu, qemu::Monitor& monitor,
                         const prealloc::Host& host, const std::function<void()>& meanwhile) {
    const auto may_go_on = [&] {
        monitor.listen({});
        if (monitor.take_event("BALLOON_CHANGE")) { // what it has given up would come back
            record_.note = "the guest's balloon has inflated";
        }
        return record_.note.empty() &&
               !(monitor.take_event("DEVICE_DELETED") && drop_unplugged(monitor));
    };
    const auto carry_on = [&](const prealloc::FillProgress& progress) {
        publish_owed(progress, qemu);
        meanwhile();
        return may_go_on();
    };
    // After an unplug it starts over, and soon passes the pages that are there.
    for (bool is_full = false; !is_full && record_.note.empty();) {
        try {
            is_full = may_go_on() && fill_in_place(targets_, qemu, host, outcome_, carry_on);
        } catch (const prealloc::Error& error) {
            record_.note = drop_unplugged(monitor) ? "" : error.what();
        }
    }
    record_.state = record_.note.empty() ? "full" : "stopped";
    for (const auto& [item, address] : targets_) {
        if (const auto found = outcome_.placement.find(item->backend.id);
            found != outcome_.placement.end()) {
            prealloc::add_pages(record_.found, page_size_of(*item, outcome_.plan), found->second);
        }
    }
    owed_.publish({});
    holder_entry_.reset();
}

void BackgroundFill::finish() {
    record::write_fill_record(record_file_.get(), record_);
}

} // namespace launch
