#include "companion/shared_cpu.hpp"

#include "prealloc/system/affinity.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/text.hpp"

#include <sys/syscall.h>

namespace companion {

SharedCpu::SharedCpu(const QemuProcess& qemu) {
    constexpr std::size_t last_cpu = 36;
    const auto cpu = prealloc::stat_number(
        prealloc::Sysroot().text_or_empty(qemu.directory() + "/stat"), last_cpu);
    cpu_ = {static_cast<int>(cpu.value_or(0))};
    try {
        for (const pid_t thread : {0, qemu.pid()}) {
            if (prealloc::IdSet mask = prealloc::get_affinity(thread);
                mask.size() > 1 && mask.includes(cpu_)) {
                prealloc::set_affinity(thread, cpu_);
                masks_[thread] = std::move(mask);
            }
        }
    } catch (const prealloc::Error&) { // it is only slower
    }
}

SharedCpu::~SharedCpu() {
    for (const auto& [thread, mask] : masks_) {
        try {
            if (prealloc::get_affinity(thread) == cpu_) { // or a manager has set it meanwhile
                prealloc::restore_affinity(thread, mask);
            }
        } catch (const std::exception&) { // it has ended
        }
    }
}

bool SharedCpu::is_in_the_way_of(std::uint64_t system_call) {
    switch (system_call) {
#ifdef SYS_vfork
    case SYS_fork:
    case SYS_vfork:
#endif
    case SYS_clone:
    case SYS_clone3:
    case SYS_execve:
    case SYS_sched_getaffinity:
    case SYS_sched_setaffinity:
        return true;
    default:
        return false;
    }
}

} // namespace companion
