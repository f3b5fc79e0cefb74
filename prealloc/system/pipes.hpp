#pragma once

#include "prealloc/system/descriptor.hpp"

#include <chrono>

namespace prealloc {

struct Pipe {
    Descriptor read_end;
    Descriptor write_end;
};
[[nodiscard]] Pipe make_pipe();

/// Two connected stream sockets.
[[nodiscard]] std::pair<Descriptor, Descriptor> make_socket_pair();

/// Becomes readable when the process ends. Empty if it has, or the kernel is too old.
[[nodiscard]] Descriptor watch_process(int pid);

/// True once `fd` is readable or hung up; false after `limit`. A negative limit waits for ever.
bool wait_readable(int fd, std::chrono::milliseconds limit);

/// Writes to a pipe or terminal that nobody may be reading. False if it fails, or takes nothing
/// for as long as `patience`.
bool write_within(int fd, std::string_view text, std::chrono::milliseconds patience);

} // namespace prealloc
