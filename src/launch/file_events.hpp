#pragma once

#include "prealloc/descriptor.hpp"

#include <map>
#include <vector>

namespace launch {

/// Tells when QEMU punches a hole in a file of ours, or closes it.
class FileEvents {
public:
    struct Event {
        int fd = -1;
        bool is_discard = false; ///< else it was closed
    };

    FileEvents();

    void watch(int fd);
    /// Those since the last call. It never waits.
    [[nodiscard]] std::vector<Event> take();
    [[nodiscard]] int descriptor() const { return inotify_.get(); }

private:
    prealloc::Descriptor inotify_;
    std::map<int, int> files_; ///< by watch
};

} // namespace launch
