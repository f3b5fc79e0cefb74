#include "qemu/processes.hpp"

#include "prealloc/sizes.hpp"
#include "prealloc/text.hpp"
#include "qemu/option_table.hpp"
#include "qemu/unreadable.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

namespace qemu {
namespace {

using prealloc::split;
using prealloc::Sysroot;

std::string executable_of(const Sysroot& root, const std::string& process) {
    std::error_code hidden;
    const std::string path = std::filesystem::read_symlink(root.path(process + "/exe"), hidden);
    return path.substr(0, path.rfind(" (deleted)"));
}

Argv arguments_of(const Sysroot& root, const std::string& process) {
    const std::string text = root.text_or_empty(process + "/cmdline");
    Argv argv;
    for (std::size_t start = 0; start < text.size(); start += argv.back().size() + 1) {
        argv.emplace_back(text.c_str() + start);
    }
    return argv;
}

/// Reads a `-readconfig` file as that process sees it.
ConfigReader config_reader(const Sysroot& root, int pid) {
    return [process = root.path(fmt::format("/proc/{}", pid))](const std::string& path) {
        constexpr std::string_view self = "/proc/self";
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

std::map<std::uint64_t, Mapping> read_mappings(const Sysroot& root, const std::string& process) {
    std::map<std::uint64_t, Mapping> mappings;
    const std::string numa_maps = root.text_or_empty(process + "/numa_maps");
    for (const auto line : split(numa_maps, "\n")) {
        const auto fields = split(line, " ");
        Mapping mapping{prealloc::contains(line, " huge "),
                        prealloc::labelled_number(line, "kernelpagesize_kB=") * prealloc::KiB};
        for (const auto field : fields) {
            const auto parts = split(field.substr(1), "=");
            if (field.starts_with('N') && parts.size() == 2) {
                const auto node = static_cast<int>(prealloc::parse_number(parts[0]).value_or(0));
                mapping.pages[node] += prealloc::parse_number(parts[1]).value_or(0);
            }
        }
        mappings[prealloc::parse_number(line.substr(0, line.find(' ')), 16).value_or(0)] = mapping;
    }
    return mappings;
}

std::map<std::uint64_t, std::uint64_t> read_transparent_huge_bytes(const Sysroot& root,
                                                                   const std::string& process) {
    std::map<std::uint64_t, std::uint64_t> bytes;
    std::uint64_t address = 0;
    const std::string smaps = root.text_or_empty(process + "/smaps");
    for (const auto line : split(smaps, "\n")) {
        address = prealloc::parse_number(line.substr(0, line.find('-')), 16).value_or(address);
        for (const char* label : {"AnonHugePages:", "ShmemPmdMapped:"}) {
            if (line.starts_with(label)) {
                bytes[address] += prealloc::labelled_number(line, label) * prealloc::KiB;
            }
        }
    }
    return bytes;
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
        Argv argv = arguments_of(root, process);
        const std::string executable = executable_of(root, process);
        if (argv.empty() || !(is_named_like_qemu(argv[0]) || is_named_like_qemu(executable))) {
            continue;
        }
        // A wrapper that is still filling carries QEMU's command line.
        const bool is_ours = prealloc::base_name(executable) == "qemu-prealloc" ||
                             root.text_or_empty(process + "/comm").starts_with("prealloc-");
        if (!is_ours) {
            std::string name = guest_name(argv, config_reader(root, pid));
            found.push_back({pid, std::move(name), std::move(argv)});
        }
    }
    return found;
}

} // namespace qemu
