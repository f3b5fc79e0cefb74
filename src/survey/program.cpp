#include "survey/program.hpp"

#include "output/refusal.hpp"
#include "prealloc/system/child.hpp"
#include "prealloc/system/descriptor.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/text.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include <fcntl.h>
#include <fmt/core.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

namespace survey {
namespace {

constexpr const char* own_link = "/proc/self/exe";
constexpr const char* trail_variable = "QEMU_PREALLOC_TRAIL";
constexpr const char* launcher_variable = "QEMU_PREALLOC_LAUNCHER";
constexpr const char* default_path = "/usr/local/bin:/usr/bin:/bin";
constexpr const char* red_hat_qemu = "/usr/libexec/qemu-kvm";

std::string resolved_path(const std::string& path) {
    std::error_code absent;
    return std::filesystem::canonical(path, absent);
}

std::string trail() {
    const char* scripts = std::getenv(trail_variable);
    return scripts != nullptr ? scripts : "\n";
}

std::string first_block(const std::string& path) {
    try {
        return prealloc::read_all(prealloc::Descriptor::open(path, O_RDONLY).get(), path, 0);
    } catch (const prealloc::Error&) {
        return {};
    }
}

/// The first block holds the build id.
bool is_same_build(const std::string& one, const std::string& other) {
    struct stat first {};
    struct stat second {};
    return ::stat(one.c_str(), &first) == 0 && ::stat(other.c_str(), &second) == 0 &&
           first.st_size == second.st_size && first_block(one) == first_block(other);
}

/// 0 if `path` can be executed, else the errno that `exec` would give.
int obstacle(const std::string& path) {
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0) {
        return errno;
    }
    return S_ISREG(status.st_mode) && ::faccessat(AT_FDCWD, path.c_str(), X_OK, AT_EACCESS) == 0
               ? 0
               : EACCES;
}

std::vector<std::string> directories_of(const std::string& path) {
    std::vector<std::string> directories;
    for (std::size_t start = 0; start <= path.size();) {
        const auto end = std::min(path.find(':', start), path.size());
        directories.push_back(end == start ? "." : path.substr(start, end - start));
        start = end + 1;
    }
    return directories;
}

/// Each distribution has its own names for the QEMU that emulates the host, and Red Hat's is off
/// PATH. A program that searches PATH takes whichever of our links it tries first.
std::vector<std::string> places_of(const std::string& name, const std::string& path) {
    std::vector<std::string> places;
    const auto add_from_path = [&](const std::string& file) {
        for (const auto& directory : directories_of(path)) {
            places.push_back(fmt::format("{}/{}", directory, file));
        }
    };
    if (!name.empty()) {
        add_from_path(name);
    }
    const bool is_alias = name == "qemu-kvm" || name == "kvm";
    if (is_alias || name == native_qemu_name()) {
        places.emplace_back(red_hat_qemu);
    }
    if (is_alias) {
        add_from_path(native_qemu_name());
    }
    return places;
}

} // namespace

bool is_launcher(const std::string& path) {
    return prealloc::base_name(resolved_path(path)) == "qemu-prealloc" ||
           is_same_build(own_link, path) || is_same_build(launcher_path(), path);
}

std::string native_qemu_name() {
    utsname names{};
    ::uname(&names);
    const std::string machine = names.machine;
    return "qemu-system-" + (machine == "ppc64le" ? "ppc64" : machine);
}

std::string launcher_path() {
    const char* path = std::getenv(launcher_variable);
    return path != nullptr ? path : "";
}

std::string own_directory() {
    return (std::filesystem::path(launcher_path()).parent_path() / OWN_PROGRAMS).lexically_normal();
}

void become_own_program(const std::string& name, std::vector<std::string> words) {
    ::setenv(launcher_variable, resolved_path(own_link).c_str(), 1);
    const std::string beside = prealloc::parent_directory(launcher_path()) + "/" + name;
    words.insert(words.begin(),
                 ::access(beside.c_str(), F_OK) == 0 ? beside : own_directory() + "/" + name);
    ::execv(words.front().c_str(), prealloc::exec_array(words).data());
    const int code = errno;
    throw output::Refusal(fmt::format("cannot run {}: {}; install qemu-prealloc again, whole",
                                      words.front(), prealloc::errno_text(code)),
                          code == ENOENT ? output::status_not_found : output::status_cannot_run);
}

bool is_script(const std::string& path) {
    const std::string start = first_block(path);
    return !start.empty() && !start.starts_with("\177ELF");
}

void leave_trail(const std::string& program) {
    if (is_script(program)) {
        ::setenv(trail_variable, (trail() + resolved_path(program) + "\n").c_str(), 1);
    }
}

bool has_come_back(const std::string& program) {
    return prealloc::contains(trail(), "\n" + resolved_path(program) + "\n");
}

std::string find_program(const std::string& name, bool is_for_link) {
    if (prealloc::contains(name, "/") && !is_launcher(name)) {
        if (const int code = obstacle(name)) {
            refuse_program(name, code);
        }
        return name;
    }
    const std::string base(prealloc::base_name(name));
    const char* variable = std::getenv("PATH");
    auto places = places_of(base, variable != nullptr ? variable : default_path);
    if (is_for_link) {
        std::ranges::move(places_of(base, default_path), std::back_inserter(places));
    }
    int code = ENOENT;
    for (const auto& candidate : places) {
        const int failure = obstacle(candidate);
        if (failure == 0 && !is_launcher(candidate) && !has_come_back(candidate)) {
            return candidate;
        }
        code = failure == EACCES && ::access(candidate.c_str(), F_OK) == 0 ? EACCES : code;
    }
    refuse_program(base, code);
}

void refuse_program(const std::string& program, int code) {
    if (code == ENOENT || code == ENOTDIR) {
        throw output::Refusal(fmt::format("cannot find '{}'; install QEMU, or give its full path "
                                          "('qemu-prealloc --help' lists the commands)",
                                          program),
                              output::status_not_found);
    }
    throw output::Refusal(
        fmt::format(
            "cannot run '{}': {}; check that it is a program this user may run, and that no "
            "security policy forbids it",
            program, prealloc::errno_text(code)),
        output::status_cannot_run);
}

} // namespace survey
