// QEMU marks each RAM block with madvise(MADV_DONTFORK), which smaps shows. Beyond that, a memfd
// and anonymous RAM have only their size. Where that is not enough, the madvise calls themselves
// are watched: QEMU creates its backends in the order of its command line, and before any RAM of a
// device. That is exact, but costs a tenth of a millisecond for each system call until then.
#include "companion/ram_blocks.hpp"

#include "companion/qemu_process.hpp"

#include <algorithm>
#include <fstream>
#include <numeric>

#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

namespace companion {
namespace {

using plan::BackendPlan;

std::uint64_t in_whole_pages(std::uint64_t bytes) {
    const auto page_size = prealloc::read_base_page_size();
    return prealloc::pages_for(bytes, page_size) * page_size;
}

/// Some boards make their flash, of up to 256 MiB, before their vCPUs.
bool may_be_taken_for_flash(const BackendPlan& item) {
    return item.page_size == 0 && item.backend.size <= 256 * prealloc::MiB;
}

bool must_be_told_apart(const BackendPlan& item, const BackendPlan& other) {
    const bool are_filled_alike = other.is_in_place() && item.fill_job() == other.fill_job() &&
                                  item.page_size == other.page_size &&
                                  item.must_fit() == other.must_fit() && !item.in_background &&
                                  !other.in_background;
    return &item != &other && !are_filled_alike &&
           in_whole_pages(item.backend.size) == in_whole_pages(other.backend.size);
}

} // namespace

RamBlocks::RamBlocks(const plan::Plan& plan) {
    std::size_t wanted = 0;
    for (const BackendPlan& item : plan.backends) {
        sizes_.push_back(in_whole_pages(item.backend.size));
        if (item.is_in_place()) {
            wanted = sizes_.size();
            needs_order_ = needs_order_ || may_be_taken_for_flash(item) ||
                           std::ranges::any_of(plan.backends, [&](const BackendPlan& other) {
                               return must_be_told_apart(item, other);
                           });
        }
    }
    sizes_.resize(wanted);
}

void RamBlocks::note_system_call(pid_t qemu) {
    __ptrace_syscall_info call{};
    ::ptrace(PTRACE_GET_SYSCALL_INFO, qemu, sizeof(call), &call);
    if (call.op == PTRACE_SYSCALL_INFO_ENTRY && call.entry.nr == SYS_madvise &&
        call.entry.args[2] == MADV_DONTFORK &&
        in_whole_pages(call.entry.args[1]) == sizes_.at(addresses_.size())) {
        addresses_.push_back(call.entry.args[0]);
    }
}

bool RamBlocks::look(pid_t qemu) {
    if (needs_order_) {
        return is_complete();
    }
    const QemuProcess process(qemu);
    if (process.status().bytes("VmSize") < std::reduce(sizes_.begin(), sizes_.end())) {
        return false;
    }
    std::multimap<std::uint64_t, std::size_t> missing;
    for (std::size_t index = 0; index < sizes_.size(); ++index) {
        missing.emplace(sizes_[index], index);
    }
    std::vector<std::uint64_t> addresses(sizes_.size());
    // RAM lies below the libraries, so stopping at the last block saves most of the file.
    prealloc::visit_mapped_ranges(process.directory(), {}, [&](const prealloc::MappedRange& range) {
        if (const auto block = missing.find(range.size);
            block != missing.end() && range.is_left_out_of_forks) {
            addresses[block->second] = range.start;
            missing.erase(block);
        }
        return !missing.empty();
    });
    if (missing.empty()) {
        addresses_ = std::move(addresses);
    }
    return is_complete();
}

} // namespace companion
