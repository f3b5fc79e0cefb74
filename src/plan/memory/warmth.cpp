#include "plan/memory/warmth.hpp"

#include "plan/memory/steps.hpp"

#include <algorithm>

#include <fmt/core.h>
#include <fmt/format.h>

namespace plan {
namespace {

using qemu::Backend;

bool is_shared_ram_file(const Backend& backend) {
    return backend.is_guest_ram() && backend.type == Backend::Type::file && backend.share;
}

std::string change_for(const qemu::Guest& guest, const Backend& backend) {
    if (guest.run_by_libvirt) {
        return fmt::format("give the domain <memoryBacking><hugepages/>{}<access mode='shared'/>"
                           "</memoryBacking>",
                           backend.type == Backend::Type::memfd ? "<source type='file'/>" : "");
    }
    const bool is_file = backend.type == Backend::Type::file;
    if (backend.entry) {
        return is_file ? "add share=on to it"
                       : "make it a memory-backend-file with mem-path=/dev/hugepages,share=on";
    }
    return fmt::format("{}add -object memory-backend-file,id={},size={},mem-path={},share=on "
                       "-machine memory-backend={}",
                       is_file ? "drop -mem-path, and " : "", backend.id, backend.size,
                       is_file ? backend.mem_path : "/dev/hugepages", backend.id);
}

} // namespace

Notices advice_for_warmth(const qemu::Guest& guest) {
    Notices advice;
    for (const Backend& backend : guest.backends) {
        if (backend.is_guest_ram() && !is_shared_ram_file(backend)) {
            advice.push_back(notice("backend {} cannot start warm, as only a shared file on "
                                    "hugetlbfs can be handed over; {}",
                                    backend.id, change_for(guest, backend)));
        }
    }
    return advice;
}

bool may_start_warm(const qemu::Guest& guest) {
    return std::ranges::any_of(guest.backends, is_shared_ram_file);
}

void note_warm_layout(const Inputs& inputs, Plan& plan) {
    prealloc::PoolCounts wanted;
    for (const BackendPlan& item : plan.backends) {
        if (item.supplied) {
            plan.warm_layout.push_back(item.fill_job());
            prealloc::add_pages(wanted, item.page_size, item.shares);
        }
    }
    for (const auto& [pool, pages] : wanted) {
        const auto stock = inputs.facts.ledger.pools.at(pool.page_size).on(pool.node).stock;
        plan.stocked_bytes += std::min(pages, stock) * pool.page_size;
    }
    if (const Notices advice = advice_for_warmth(inputs.guest);
        inputs.settings.keep_warm && !advice.empty()) {
        plan.warnings.push_back(advice.front());
    }
}

} // namespace plan
