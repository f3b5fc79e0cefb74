#include "launch/unplugged.hpp"

#include "launch/child.hpp"
#include "prealloc/error.hpp"
#include "prealloc/text.hpp"
#include "status/running_guest.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

namespace launch {
namespace {

/// libvirt's AppArmor profile forbids a look at other processes, so that is the last resort.
std::vector<std::string> possible_qemus(const std::string& process) {
    if (!process.empty()) {
        return {process};
    }
    std::vector<std::string> processes;
    try {
        for (const auto& found : status::find_qemu_processes({})) {
            processes.push_back(fmt::format("/proc/{}", found.pid));
        }
    } catch (const prealloc::Error&) { // the DIMM then counts as plugged in
    }
    return processes;
}

/// True only if the guest's QEMU is seen to have the descriptor but no mapping of its file.
bool is_unplugged(int fd, const plan::BackendPlan& item, const std::vector<std::string>& qemus) {
    struct stat ours {};
    ::fstat(fd, &ours);
    bool is_seen = false;
    for (const std::string& process : qemus) {
        struct stat theirs {};
        if (::stat(fmt::format("{}/fd/{}", process, item.fd).c_str(), &theirs) == 0 &&
            theirs.st_dev == ours.st_dev && theirs.st_ino == ours.st_ino) {
            const std::string maps = prealloc::Sysroot().text_or_empty(process + "/maps");
            if (maps.empty() || prealloc::contains(maps, fmt::format(" {} ", ours.st_ino))) {
                return false;
            }
            is_seen = true;
        }
    }
    return is_seen;
}

} // namespace

std::string qemus_proc_directory(const qemu::Guest& guest) {
    return guest.daemonizes ? "" : own_proc_directory();
}

bool release_if_unplugged(int fd, const plan::BackendPlan& item, const std::string& process) {
    if (item.backend.use != qemu::Backend::Use::dimm ||
        !is_unplugged(fd, item, possible_qemus(process))) {
        return false;
    }
    // A sealed file cannot be cut, and gives a reservation up only with its page.
    if (const auto size = static_cast<off_t>(item.backend.size); ::ftruncate(fd, 0) != 0) {
        ::fallocate(fd, 0, 0, size);
        ::fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, size);
    }
    return true;
}

} // namespace launch
