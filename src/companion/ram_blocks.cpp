// QEMU creates its backends in the order of its command line, and before any RAM of a device. For
// each it reserves the size and its alignment with one mmap, maps the memory over that, and marks
// it with madvise(MADV_DONTFORK).
//
// It aligns a memfd or a tmpfs file only to a small page, and huge ones cannot be mapped there. So
// that first mmap is given a free, aligned address as its hint, which the kernel may ignore.
#include "companion/ram_blocks.hpp"

#include "companion/qemu_process.hpp"
#include "prealloc/system/process.hpp"
#include "prealloc/system/sizes.hpp"

#include <algorithm>
#include <bit>
#include <cstddef>

#include <elf.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>

namespace companion {
namespace {

/// On other processors QEMU's mapping stays where the kernel puts it.
void set_first_argument([[maybe_unused]] pid_t qemu, [[maybe_unused]] std::uint64_t value) {
#if defined(__x86_64__)
    ::ptrace(PTRACE_POKEUSER, qemu, offsetof(user_regs_struct, rdi), value);
#elif defined(__aarch64__)
    user_regs_struct registers{};
    iovec all{&registers, sizeof(registers)};
    if (::ptrace(PTRACE_GETREGSET, qemu, NT_PRSTATUS, &all) == 0) {
        registers.regs[0] = value;
        ::ptrace(PTRACE_SETREGSET, qemu, NT_PRSTATUS, &all);
    }
#endif
}

} // namespace

RamBlocks::RamBlocks(const plan::Plan& plan) : plan_(plan) {
    for (const plan::BackendPlan& item : plan.backends) {
        backends_.push_back(&item);
    }
    while (!backends_.empty() && !backends_.back()->is_in_place()) {
        backends_.pop_back();
    }
}

std::uint64_t RamBlocks::in_whole_pages(std::uint64_t bytes) const {
    return prealloc::pages_for(bytes, plan_.base_page_size) * plan_.base_page_size;
}

void RamBlocks::note_exec(pid_t qemu) {
    if (std::ranges::any_of(backends_, &plan::BackendPlan::is_aligned)) {
        // Far from where the kernel puts mappings, and from where the heap grows.
        const auto [start, end] = prealloc::widest_gap(QemuProcess(qemu).directory());
        const auto huge = plan_.transparent_page_size();
        free_address_ = (start + (end - start) / 8) / huge * huge;
    }
}

void RamBlocks::note_mmap(pid_t qemu, const __ptrace_syscall_info& call) {
    const auto [address, length, protection, flags, fd, offset] = call.entry.args;
    const auto size = in_whole_pages(backends_[next_]->backend.size);
    const auto huge = plan_.transparent_page_size();
    if (backends_[next_]->is_aligned && free_address_ != 0 && address == 0 &&
        protection == PROT_NONE && length > size && std::has_single_bit(length - size)) {
        set_first_argument(qemu, free_address_);
        free_address_ += (length / huge + 2) * huge;
    } else if (length == size && (flags & MAP_SHARED) != 0 && (flags & MAP_ANONYMOUS) == 0) {
        const auto link =
            fmt::format("{}/fd/{}", QemuProcess(qemu).directory(), static_cast<int>(fd));
        last_file_ =
            std::make_shared<prealloc::Descriptor>(::open(link.c_str(), O_RDWR | O_CLOEXEC));
    }
}

void RamBlocks::note_system_call(pid_t qemu, const __ptrace_syscall_info& call) {
    const plan::BackendPlan& item = *backends_.at(next_);
    if (call.entry.nr == SYS_mmap && item.page_size == 0 && item.backend.share &&
        item.is_in_place()) {
        note_mmap(qemu, call);
    } else if (call.entry.nr == SYS_madvise && call.entry.args[2] == MADV_DONTFORK &&
               in_whole_pages(call.entry.args[1]) == in_whole_pages(item.backend.size)) {
        if (item.is_in_place()) {
            targets_.push_back({&item, call.entry.args[0], std::move(last_file_)});
        }
        ++next_;
    }
}

} // namespace companion
