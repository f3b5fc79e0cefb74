#pragma once

#include <string>
#include <vector>

namespace survey {

/// The file to execute for `name`, found as a shell would, but never this launcher: a link to it
/// stands for the next program of that name on `PATH`. Failing that, a name of this host's own QEMU
/// stands for it under any other name. Throws a `Refusal` with status 126 or 127.
/// A link may be run by its full path, so for one the system's directories are searched last.
[[nodiscard]] std::string find_program(const std::string& name, bool is_for_link = false);

/// True for the launcher and for any copy of it.
[[nodiscard]] bool is_launcher(const std::string& path);

/// True for a program that can be read, and is no binary.
[[nodiscard]] bool is_script(const std::string& path);

/// The name of the QEMU that emulates this host, such as qemu-system-x86_64.
[[nodiscard]] std::string native_qemu_name();

/// In one of our other programs, the launcher that has become it; else empty.
[[nodiscard]] std::string launcher_path();
/// Where the installation has our other programs, and the wrapper links.
[[nodiscard]] std::string own_directory();

/// Becomes another of this project's programs, which is beside this one in a build tree and under
/// libexec in an installation. Throws a `Refusal` if it cannot.
[[noreturn]] void become_own_program(const std::string& name, std::vector<std::string> words);

/// A script that the wrapper runs as QEMU may run the wrapper in turn. So the wrapper notes each
/// script in the environment, and does not go to one that it has come back from.
void leave_trail(const std::string& program);
[[nodiscard]] bool has_come_back(const std::string& program);

/// Throws the `Refusal` for an `exec` of `program` that failed with `code`.
[[noreturn]] void refuse_program(const std::string& program, int code);

} // namespace survey
