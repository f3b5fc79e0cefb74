#include "launch/backing.hpp"

#include "plan/memory/warmth.hpp"
#include "prealloc/huge_file.hpp"

#include <algorithm>
#include <chrono>

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

namespace launch {

Backing open_backing(const plan::BackendPlan& item) {
    const qemu::Backend& backend = item.backend;
    Backing backing{&item};

    backing.file = prealloc::create_unnamed_file(item.directory, backend.size);
    prealloc::check_reopening(backing.file.get(), O_RDWR);
    return backing;
}

void fill_backings(std::vector<Backing>& backings, const prealloc::Crews& crews,
                   const prealloc::ProgressSink& progress) {
    std::vector<Backing*> empty;
    std::vector<prealloc::FillJob> jobs;
    for (Backing& backing : backings) {
        if (!backing.is_full) {
            empty.push_back(&backing);
            jobs.push_back(backing.item->fill_job(backing.file.get()));
        }
    }
    if (jobs.empty()) {
        return;
    }
    prealloc::Fill fill(std::move(jobs), crews);
    do {
        progress(fill.progress());
    } while (!fill.wait_for(std::chrono::milliseconds(100)));
    const auto found = fill.finish();
    for (std::size_t index = 0; index < empty.size(); ++index) {
        empty[index]->found = found[index];
        empty[index]->is_full = true;
    }
}

warm::Order order_for(const plan::Plan& plan, const qemu::Guest& guest,
                      const plan::Settings& settings) {
    warm::Order order{
        guest.name,      {}, plan.left_to_qemu, {}, plan.pins.dedicated, settings.fill_cpus,
        settings.threads};
    order.qemu_words = guest.line.argv.size();
    order.layout = plan.warm_layout;
    order.is_never_warm = !plan::may_start_warm(guest);
    for (const auto& item : plan.backends) {
        if (item.supplied) {
            order.files.push_back(item.fill_job());
        } else {
            prealloc::add_pages(order.pages_to_free, item.page_size, item.shares);
        }
    }
    return order;
}

} // namespace launch
