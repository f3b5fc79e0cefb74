#include "prealloc/claims/cpu_claims.hpp"

#include "prealloc/pool_lock.hpp"
#include "prealloc/system/byte_locks.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/progress_deadline.hpp"
#include "prealloc/system/sysroot.hpp"
#include "prealloc/system/text.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <thread>

namespace prealloc {
namespace {

/// The claims that are made through `fd` itself, which only /proc lists.
IdSet claims_through(int fd) {
    std::vector<int> cpus;
    const std::string info = Sysroot().text_or_empty("/proc/self/fdinfo/" + std::to_string(fd));
    for (const auto line : split(info, "\n")) {
        const auto words = split(line, " \t");
        if (words.size() < 3 || words[0] != "lock:" || words[2] != "OFDLCK") {
            continue;
        }
        const std::string range =
            std::string(words[words.size() - 2]) + "-" + std::string(words.back());
        const auto listed = parse_id_list(range).value_or(std::vector<int>{});
        cpus.insert(cpus.end(), listed.begin(), listed.end());
    }
    return IdSet(std::move(cpus));
}

} // namespace

CpuClaims::Lock::Lock(const CpuClaims* claims, std::chrono::milliseconds patience)
    : fd_(claims != nullptr ? claims->descriptor() : -1) {
    for (ProgressDeadline stuck(patience); fd_ >= 0 && ::flock(fd_, LOCK_EX | LOCK_NB) != 0 &&
                                           errno == EWOULDBLOCK && !stuck.has_passed(0);) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
}

CpuClaims::Lock::~Lock() {
    if (fd_ >= 0) {
        ::flock(fd_, LOCK_UN);
    }
}

CpuClaims::CpuClaims() : file_(Descriptor::open(register_file, O_RDONLY)) {}

std::optional<CpuClaims> CpuClaims::inherited() {
    for (const auto number : Sysroot().numbered("/proc/self/fd", "")) {
        const auto fd = static_cast<int>(number);
        std::error_code closed;
        // By name, as the service may have passed the register of another mount of sysfs.
        if (!std::filesystem::read_symlink(descriptor_path(fd), closed)
                 .string()
                 .ends_with("/system/cpu/online")) {
            continue;
        }
        if (IdSet cpus = claims_through(fd); !cpus.empty()) {
            CpuClaims claims(Descriptor(::fcntl(fd, F_DUPFD_CLOEXEC, 0)));
            claims.claimed_ = std::move(cpus);
            return claims;
        }
    }
    return std::nullopt;
}

IdSet CpuClaims::claimed_by_others() const {
    std::vector<int> cpus;
    for (const auto [first, count] : bytes_locked_by_others(file_.get(), {0, largest_id + 1})) {
        for (off_t cpu = first; cpu < first + count; ++cpu) {
            cpus.push_back(static_cast<int>(cpu));
        }
    }
    return IdSet(std::move(cpus));
}

bool CpuClaims::try_claim(const IdSet& cpus) {
    if (!((cpus - claimed_) & claimed_by_others()).empty()) {
        return false;
    }
    for (const int cpu : cpus - claimed_) {
        lock_bytes(file_.get(), {cpu, 1});
    }
    for (const int cpu : claimed_ - cpus) {
        unlock_bytes(file_.get(), {cpu, 1});
    }
    claimed_ = cpus;
    return true;
}

IdSet claimed_cpus() {
    try {
        return CpuClaims().claimed_by_others();
    } catch (const Error&) {
        return {};
    }
}

} // namespace prealloc
