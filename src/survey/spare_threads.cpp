// The limits are read and never tried out, as that would use up what neighbours share.
#include "survey/spare_threads.hpp"

#include "prealloc/system/error.hpp"
#include "prealloc/system/process.hpp"
#include "survey/restrictions.hpp"

#include <algorithm>

#include <sys/resource.h>
#include <unistd.h>

namespace survey {
namespace {

using prealloc::left_after;
using prealloc::Sysroot;

std::uint64_t spare_in_cgroup(const std::vector<prealloc::Mount>& mounts) {
    const Sysroot root;
    const auto lineage = prealloc::find_cgroup(root, mounts, "pids").lineage;
    std::uint64_t spare = UINT64_MAX;
    for (const auto& directory : lineage) {
        const auto number = [&](const char* file) {
            return prealloc::parse_number(prealloc::trim(root.text_or_empty(directory + file)));
        };
        if (const auto most = number("/pids.max")) {
            spare = std::min(spare, left_after(*most, number("/pids.current").value_or(0)));
        }
    }
    return spare;
}

/// What the user's limit would leave if every task on the host were this user's.
std::uint64_t least_spare_for_user() {
    const std::string load = Sysroot().text_or_empty("/proc/loadavg");
    const auto fields = prealloc::split(load, " /");
    const auto tasks = fields.size() > 4 ? prealloc::parse_number(fields[4]) : std::nullopt;
    return tasks ? left_after(soft_limit(RLIMIT_NPROC), *tasks) : 0;
}

/// Each thread takes address space for a stack and a malloc arena.
std::uint64_t spare_in_address_space(const qemu::Guest& guest) {
    constexpr std::uint64_t qemu_itself = 2 * prealloc::GiB;
    constexpr std::uint64_t arena = 64 * prealloc::MiB;
    const rlim_t stack = soft_limit(RLIMIT_STACK);
    auto room = left_after(std::min(soft_limit(RLIMIT_AS), soft_limit(RLIMIT_DATA)), qemu_itself);
    for (const qemu::Backend& backend : guest.backends) {
        room = left_after(room, backend.size);
    }
    return room / (arena + (stack == RLIM_INFINITY ? 0 : stack));
}

/// RLIMIT_NPROC counts the threads of the real user, and does not bind root.
std::uint64_t spare_for_user() {
    if (::getuid() == 0 &&
        Sysroot().text_or_empty("/proc/self/uid_map").ends_with(" 4294967295\n")) {
        return UINT64_MAX;
    }
    std::uint64_t threads = 0;
    for (const auto pid : Sysroot().numbered("/proc", "")) {
        const prealloc::ProcessStatus status(prealloc::process_directory(static_cast<pid_t>(pid)));
        threads += status.number("Uid") == ::getuid() ? status.number("Threads") : 0;
    }
    return left_after(soft_limit(RLIMIT_NPROC), threads);
}

} // namespace

std::uint64_t spare_threads(const std::vector<prealloc::Mount>& mounts, const qemu::Guest& guest,
                            std::uint64_t wanted) {
    const auto most = std::min(spare_in_cgroup(mounts), spare_in_address_space(guest));
    const auto least = std::min(most, least_spare_for_user());
    try {
        return least >= std::min(most, wanted) ? least : std::min(most, spare_for_user());
    } catch (const prealloc::Error&) { // a security policy hides other processes
        return least;
    }
}

} // namespace survey
