// A private mapping keeps its reservation when QEMU punches a hole; a shared file does not, so a
// neighbour could take the page and the guest's next touch would kill it. Mapping the file again
// reserves its holes, and the reservation belongs to the file.

#include "launch/reservation_guard.hpp"

#include "launch/child.hpp"
#include "launch/file_events.hpp"
#include "launch/page_holders.hpp"
#include "launch/unplugged.hpp"
#include "prealloc/error.hpp"
#include "prealloc/huge_file.hpp"

#include <poll.h>
#include <syslog.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

namespace launch {
namespace {

struct GuardedFile {
    using Clock = std::chrono::steady_clock;

    int fd = -1;
    const plan::BackendPlan* item = nullptr;
    std::string qemu;                          ///< its directory in /proc
    std::optional<Clock::time_point> due = {}; ///< when to reserve it again
    bool has_failed = false;
    bool is_unplugged = false;

    /// An unplugged DIMM is emptied and then closed, and must not be reserved again.
    [[nodiscard]] bool may_be_unplugged() const {
        return item->backend.use == qemu::Backend::Use::dimm && prealloc::bytes_held(fd) == 0;
    }

    void note(const FileEvents::Event& event) {
        if (is_unplugged) {
            return;
        }
        if (event.is_discard) {
            due = Clock::now() + std::chrono::seconds(may_be_unplugged() ? 1 : 0);
        } else {
            is_unplugged = release_if_unplugged(fd, *item, qemu);
            due = is_unplugged || may_be_unplugged() ? std::nullopt : due;
        }
    }

    void reserve_if_due() {
        // The filler cuts an unplugged DIMM's file to nothing, and a mapping would lengthen it
        // again.
        if (due && prealloc::file_size(fd) == 0) {
            due.reset();
        }
        if (!due || *due > Clock::now()) {
            return;
        }
        try {
            const prealloc::Mapping reserving(fd, item->backend.size, item->page_size, true);
            due.reset();
            has_failed = false;
        } catch (const prealloc::Error& error) {
            if (!std::exchange(has_failed, true)) {
                ::syslog(LOG_DAEMON | LOG_WARNING,
                         "backend %s has lost pages that it discarded; add some to the pool: %s",
                         item->backend.id.c_str(), error.what());
            }
        }
    }
};

void follow_discards(std::map<int, GuardedFile>& files, FileEvents& events, int lifeline) {
    constexpr int retry_milliseconds = 20;
    std::array<pollfd, 2> watched{{{lifeline, POLLIN, 0}, {events.descriptor(), POLLIN, 0}}};
    while (watched[0].revents == 0) {
        for (const auto& event : events.take()) {
            files.at(event.fd).note(event);
        }

        bool is_pending = false;
        for (auto& [fd, file] : files) {
            file.reserve_if_due();
            is_pending = is_pending || file.due;
        }
        ::poll(watched.data(), watched.size(), is_pending ? retry_milliseconds : -1);
    }
}

} // namespace

std::vector<prealloc::Descriptor> guard_reservations(const std::vector<Backing>& backings,
                                                     const qemu::Guest& guest) {
    const auto needs_guard = [](const Backing& backing) {
        return backing.item->is_handed_over() && backing.item->keeps_reservation &&
               !backing.has_own_mount;
    };
    if (std::none_of(backings.begin(), backings.end(), needs_guard)) {
        return {};
    }
    FileEvents events;
    Pipe lifeline = make_pipe();
    HolderEntry entry = register_page_holder();
    std::vector<int> kept{events.descriptor(), lifeline.read_end.get(), entry.for_helper.get()};
    std::map<int, GuardedFile> files;
    for (const Backing& backing : backings) {
        if (!needs_guard(backing)) {
            continue;
        }
        const int fd = backing.file.get();
        events.watch(fd);
        files[fd] = {fd, backing.item, qemus_proc_directory(guest)};
        kept.push_back(fd);
    }
    run_detached("prealloc-guard", kept, [&] {
        become_user(guest.user);
        follow_discards(files, events, lifeline.read_end.get());
        for (const auto& [fd, file] : files) {
            ::close(file.fd);
        }
        entry.for_helper.reset();
    });
    std::vector<prealloc::Descriptor> inherited;
    inherited.push_back(std::move(lifeline.write_end));
    inherited.push_back(std::move(entry.for_guest));
    return inherited;
}

} // namespace launch
