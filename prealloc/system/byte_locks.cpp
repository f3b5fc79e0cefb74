#include "prealloc/system/byte_locks.hpp"

#include "prealloc/system/error.hpp"

#include <fcntl.h>

#include <algorithm>

namespace prealloc {
namespace {

struct flock ask(int fd, int command, short type, ByteRange range) {
    struct flock lock {};
    lock.l_type = type;
    lock.l_whence = SEEK_SET;
    lock.l_start = range.first;
    lock.l_len = range.count;
    if (::fcntl(fd, command, &lock) != 0) {
        throw_errno("use the locks on", "a file of /sys");
    }
    return lock;
}

} // namespace

void lock_bytes(int fd, ByteRange range) {
    ask(fd, F_OFD_SETLK, F_RDLCK, range);
}

void unlock_bytes(int fd, ByteRange range) {
    ask(fd, F_OFD_SETLK, F_UNLCK, range);
}

std::vector<ByteRange> bytes_locked_by_others(int fd, ByteRange within) {
    // The kernel names any one lock in a range, so search on both sides of each answer.
    std::vector<ByteRange> locked;
    std::vector<ByteRange> unsearched{within};
    while (!unsearched.empty()) {
        const ByteRange range = unsearched.back();
        unsearched.pop_back();
        if (range.count <= 0) {
            continue;
        }
        const auto found = ask(fd, F_OFD_GETLK, F_WRLCK, range);
        if (found.l_type == F_UNLCK) {
            continue;
        }
        const off_t end = range.first + range.count;
        const off_t from = std::max(range.first, found.l_start);
        const off_t to =
            found.l_len == 0 ? end : found.l_start + std::min(end - found.l_start, found.l_len);
        locked.push_back({from, to - from});
        unsearched.insert(unsearched.end(), {{range.first, from - range.first}, {to, end - to}});
    }
    return locked;
}

} // namespace prealloc
