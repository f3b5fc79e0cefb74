#include "launch/file_events.hpp"

#include "prealloc/error.hpp"

#include <sys/inotify.h>
#include <unistd.h>

namespace launch {

FileEvents::FileEvents() : inotify_(::inotify_init1(IN_CLOEXEC | IN_NONBLOCK)) {
    if (!inotify_) {
        prealloc::throw_errno("watch its memory for discards with", "inotify");
    }
}

void FileEvents::watch(int fd) {
    const int watch = ::inotify_add_watch(inotify_.get(), prealloc::descriptor_path(fd).c_str(),
                                          IN_MODIFY | IN_CLOSE_WRITE);
    if (watch < 0) {
        prealloc::throw_errno("watch its memory for discards with", "inotify");
    }
    files_[watch] = fd;
}

std::vector<FileEvents::Event> FileEvents::take() {
    std::vector<Event> events;
    inotify_event event{}; // events on a file carry no name
    while (::read(inotify_.get(), &event, sizeof(event)) == sizeof(event)) {
        for (const auto& [watch, fd] : files_) {
            if (watch == event.wd || (event.mask & IN_Q_OVERFLOW) != 0) {
                events.push_back({fd, (event.mask & (IN_MODIFY | IN_Q_OVERFLOW)) != 0});
            }
        }
    }
    return events;
}

} // namespace launch
