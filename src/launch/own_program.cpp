#include "launch/own_program.hpp"

#include "launch/child.hpp"
#include "launch/outcome.hpp"
#include "launch/program.hpp"
#include "prealloc/error.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>

namespace launch {

void become_own_program(const std::string& name, std::vector<std::string> words) {
    const auto directory = std::filesystem::path(own_path()).parent_path();
    const std::string beside = directory / name;
    const std::string installed = (directory / OWN_PROGRAMS / name).lexically_normal();
    words.insert(words.begin(), ::access(beside.c_str(), F_OK) == 0 ? beside : installed);
    ::execv(words.front().c_str(), exec_array(words).data());
    const int code = errno;
    throw Refusal(fmt::format("cannot run {}: {}; install qemu-prealloc again, whole",
                              words.front(), prealloc::errno_text(code)),
                  code == ENOENT ? status_not_found : status_cannot_run);
}

} // namespace launch
