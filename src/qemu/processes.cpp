#include "qemu/processes.hpp"

#include "prealloc/system/process.hpp"
#include "prealloc/system/text.hpp"
#include "qemu/option_table.hpp"
#include "qemu/unreadable.hpp"

#include <algorithm>
#include <filesystem>

#include <fmt/core.h>
#include <fmt/format.h>
#include <unistd.h>

namespace qemu {
namespace {

using prealloc::Sysroot;

std::string executable_of(const Sysroot& root, const std::string& process) {
    std::error_code hidden;
    const std::string path = std::filesystem::read_symlink(root.path(process + "/exe"), hidden);
    return path.substr(0, path.rfind(" (deleted)"));
}

/// Reads a `-readconfig` file as that process sees it. Another user's paths could lead to a file
/// that blocks its reader or that only we may read, so of those only our own copies are read.
ConfigReader config_reader(const Sysroot& root, int pid) {
    return [root, directory = prealloc::process_directory(pid)](const std::string& path) {
        constexpr std::string_view self = "/proc/self";
        constexpr std::string_view descriptors = "/proc/self/fd/";
        const std::string process = root.path(directory);
        const auto owners = prealloc::ProcessStatus(directory, root).numbers("Uid");
        if (root.is_live() && (owners.empty() || owners.front() != ::geteuid())) {
            if (!path.starts_with(descriptors) ||
                !prealloc::parse_number(path.substr(descriptors.size()))) {
                throw Unreadable("it belongs to another user");
            }
            return read_config_copy(process + path.substr(self.size()));
        }
        if (path.starts_with(self)) {
            return read_config_file(process + path.substr(self.size()));
        }
        return read_config_file(process + (path.starts_with('/') ? "/root" : "/cwd/") + path);
    };
}

} // namespace

std::optional<Guest> described_guest(const Sysroot& root, const Process& process) {
    try {
        return read_guest(process.argv, config_reader(root, process.pid));
    } catch (const Unreadable&) {
        return std::nullopt;
    }
}

std::optional<std::string> Process::uuid() const {
    const auto option = std::ranges::find(argv, "-uuid");
    return argv.end() - option > 1 ? std::optional(prealloc::lower_case(option[1])) : std::nullopt;
}

std::vector<Process> find_processes(const Sysroot& root) {
    std::vector<Process> found;
    for (const auto number : root.numbered("/proc", "")) {
        const auto pid = static_cast<int>(number);
        const std::string process = fmt::format("/proc/{}", pid);
        Argv argv = prealloc::read_arguments(process, root);
        const std::string executable = executable_of(root, process);
        if (argv.empty() || !(is_named_like_qemu(argv[0]) || is_named_like_qemu(executable))) {
            continue;
        }
        // A wrapper that is still filling carries QEMU's command line.
        if (prealloc::base_name(executable) != "qemu-prealloc") {
            std::string name = guest_name(argv, config_reader(root, pid));
            found.push_back({pid, std::move(name), std::move(argv)});
        }
    }
    return found;
}

} // namespace qemu
