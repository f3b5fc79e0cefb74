#include "launch/unplugged.hpp"

#include "prealloc/text.hpp"
#include "status/running_guest.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

namespace launch {
namespace {

/// True only if the guest's QEMU is seen to have the descriptor but no mapping of its file.
bool is_unplugged(int fd, const plan::BackendPlan& item) {
    struct stat ours {};
    ::fstat(fd, &ours);
    bool is_seen = false;
    for (const auto& process : status::find_qemu_processes({})) {
        struct stat theirs {};
        if (::stat(fmt::format("/proc/{}/fd/{}", process.pid, item.fd).c_str(), &theirs) == 0 &&
            theirs.st_dev == ours.st_dev && theirs.st_ino == ours.st_ino) {
            const std::string maps =
                prealloc::Sysroot().text_or_empty(fmt::format("/proc/{}/maps", process.pid));
            if (maps.empty() || prealloc::contains(maps, fmt::format(" {} ", ours.st_ino))) {
                return false;
            }
            is_seen = true;
        }
    }
    return is_seen;
}

} // namespace

bool release_if_unplugged(int fd, const plan::BackendPlan& item) {
    if (item.backend.use != qemu::Backend::Use::dimm || !is_unplugged(fd, item)) {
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
