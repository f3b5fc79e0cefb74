#pragma once

#include "prealloc/fill.hpp"
#include "prealloc/system/process.hpp"
#include "service/words.hpp"

#include <sys/types.h>

namespace service {

/// Who may connect, besides the service's own user.
struct Groups {
    std::optional<gid_t> trusted;
    std::optional<gid_t> guests; ///< may only take memory for a launch
};

/// Nothing for an empty name. Throws for an unknown one.
[[nodiscard]] std::optional<gid_t> group_named(const std::string& name);

/// Who is at the other end of a connection, as the kernel saw it at `connect`.
struct Peer {
    pid_t pid = 0;
    uid_t uid = 0;
    gid_t gid = 0;
    int socket = -1;
    bool is_trusted = false;
    bool is_guest = false; ///< in `Groups::guests`

    [[nodiscard]] static Peer of(int socket, const Groups& admitted);

    /// Lets its QEMU open the file afresh.
    void give(int fd) const;
    /// Throws if a page is ordered outside the peer's cpuset; keeps spills inside it.
    void confine(std::vector<prealloc::FillJob>& files) const;
    /// The memory of the guest that the last `words` of its own command line describe.
    [[nodiscard]] std::uint64_t guest_bytes(std::size_t words) const;
    /// Moves it from libvirt's `emulator` cgroup to the one above, which is still its domain's and
    /// has all the domain's limits but <emulatorpin>. Throws for any other process.
    void leave_emulator_cgroup() const;
    /// Pages are charged to whoever fills them, so a peer under a limit must fill its own.
    [[nodiscard]] bool has_hugetlb_limit(const std::vector<prealloc::FillJob>& files,
                                         const prealloc::Sysroot& root = {}) const;

private:
    /// From /proc. Throws if the process has gone.
    [[nodiscard]] prealloc::ProcessStatus status() const;
};

} // namespace service
