#pragma once

#include "prealloc/descriptor.hpp"

#include <chrono>
#include <functional>
#include <optional>
#include <vector>

namespace launch {

inline constexpr const char* companion_name = "prealloc-companion";

/// Points the three at /dev/null.
void silence_standard_streams();

/// Runs `work` in a process that is nobody's child, has a session of its own, shows `name` in the
/// place of its arguments, and holds no descriptor but `kept`. Its standard streams are /dev/null,
/// and its failures go to syslog.
void run_detached(const char* name, std::vector<int> kept, const std::function<void()>& work);

/// Gives up root as QEMU's `-runas` does. `user` is a name or UID:GID; an empty one changes
/// nothing.
void become_user(const std::string& user);

/// What a program prints on its standard output; nothing if it fails or takes longer than `limit`.
/// It inherits `passed`, and is killed with its children if the calling thread ends. It is `file`,
/// or else `argv[0]`.
[[nodiscard]] std::optional<std::string> output_of(const std::vector<std::string>& argv,
                                                   std::chrono::milliseconds limit,
                                                   std::vector<int> passed = {},
                                                   const char* file = nullptr);

struct Pipe {
    prealloc::Descriptor read_end;
    prealloc::Descriptor write_end;
};
[[nodiscard]] Pipe make_pipe();

/// Two connected stream sockets.
[[nodiscard]] std::pair<prealloc::Descriptor, prealloc::Descriptor> make_socket_pair();

/// Becomes readable when the process ends. Empty if it has, or the kernel is too old.
[[nodiscard]] prealloc::Descriptor watch_process(int pid);

/// True once `fd` is readable or hung up; false after `limit`. A negative limit waits for ever.
bool wait_readable(int fd, std::chrono::milliseconds limit);

/// The null-terminated array that `exec` takes. It points into `argv`.
[[nodiscard]] std::vector<char*> exec_array(const std::vector<std::string>& argv);

} // namespace launch
