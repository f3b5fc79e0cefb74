#include "status/running_guest.hpp"

#include "prealloc/error.hpp"
#include "prealloc/sizes.hpp"
#include "prealloc/text.hpp"
#include "qemu/option_table.hpp"
#include "qemu/unreadable.hpp"
#include "status/vcpu_threads.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <set>

namespace status {
namespace {

using prealloc::split;
using prealloc::Sysroot;

std::string executable_of(const Sysroot& root, const std::string& process) {
    std::array<char, PATH_MAX> target{};
    const auto length =
        ::readlink(root.path(process + "/exe").c_str(), target.data(), target.size());
    const std::string path(target.data(), std::max<ssize_t>(length, 0));
    return path.substr(0, path.rfind(" (deleted)"));
}

qemu::Argv arguments_of(const Sysroot& root, const std::string& process) {
    const std::string text = root.text_or_empty(process + "/cmdline");
    qemu::Argv argv;
    for (std::size_t start = 0; start < text.size(); start += argv.back().size() + 1) {
        argv.emplace_back(text.c_str() + start);
    }
    return argv;
}

/// Reads a `-readconfig` file as that process sees it.
qemu::ConfigReader config_reader(const Sysroot& root, int pid) {
    return [process = root.path(fmt::format("/proc/{}", pid))](const std::string& path) {
        constexpr std::string_view self = "/proc/self";
        if (path.starts_with(self)) {
            return qemu::read_config_file(process + path.substr(self.size()));
        }
        return qemu::read_config_file(process + (path.starts_with('/') ? "/root" : "/cwd/") + path);
    };
}

/// The start addresses of mappings that are large, writable and not code: guest RAM, give or take.
std::set<std::uint64_t> ram_like_mappings(std::string_view maps) {
    constexpr std::uint64_t smallest = 16 * prealloc::MiB;
    std::set<std::uint64_t> starts;
    for (const auto line : split(maps, "\n")) {
        const auto fields = split(line, "- ");
        if (fields.size() > 3 && prealloc::contains(line, " rw-") &&
            prealloc::parse_number(fields[1], 16).value_or(0) >=
                prealloc::parse_number(fields[0], 16).value_or(0) + smallest) {
            starts.insert(prealloc::parse_number(fields[0], 16).value_or(0));
        }
    }
    return starts;
}

void count_pages(const Sysroot& root, RunningGuest& guest) {
    const std::string process = fmt::format("/proc/{}", guest.pid);
    const auto ram = ram_like_mappings(root.text_or_empty(process + "/maps"));
    auto& fill = guest.background_fill;
    for (const auto& [address, mapping] : read_mappings(root, process)) {
        prealloc::PoolCounts& pages = guest.pages ? *guest.pages : guest.pages.emplace();
        if (mapping.is_hugetlb || ram.contains(address)) {
            prealloc::add_pages(pages, mapping.page_size, mapping.pages);
        }
        if (fill && std::ranges::count(fill->addresses, address) > 0) {
            fill->filled_bytes += prealloc::total_pages(mapping.pages) * mapping.page_size;
        }
    }
}

ThreadHints hints_of(const std::optional<qemu::Guest>& guest) {
    if (!guest) {
        return {};
    }
    ThreadHints hints{guest->processors.at_start.size(), 0};
    for (const qemu::Entry* object : guest->line.all("object")) {
        hints.thread_contexts += object->properties.string("qom-type") == "thread-context" ? 1 : 0;
    }
    return hints;
}

} // namespace

std::optional<qemu::Guest> described_guest(const Sysroot& root, const QemuProcess& process) {
    try {
        return qemu::read_guest(process.argv, config_reader(root, process.pid));
    } catch (const qemu::Unreadable&) {
        return std::nullopt;
    }
}

std::string RunningGuest::label() const {
    return name.empty() ? fmt::format("PID {}", pid) : fmt::format("{} (PID {})", name, pid);
}

std::uint64_t RunningGuest::bytes_on(int node) const {
    std::uint64_t bytes = 0;
    for (const auto& [pool, count] : pages.value_or(prealloc::PoolCounts{})) {
        bytes += pool.node == node ? count * pool.page_size : 0;
    }
    return bytes;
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

std::vector<QemuProcess> find_qemu_processes(const Sysroot& root) {
    std::vector<QemuProcess> found;
    for (const auto number : root.numbered("/proc", "")) {
        const auto pid = static_cast<int>(number);
        const std::string process = fmt::format("/proc/{}", pid);
        qemu::Argv argv = arguments_of(root, process);
        const std::string executable = executable_of(root, process);
        if (argv.empty() ||
            !(qemu::is_named_like_qemu(argv[0]) || qemu::is_named_like_qemu(executable))) {
            continue;
        }
        // A wrapper that is still filling carries QEMU's command line.
        const bool is_ours = prealloc::base_name(executable) == "qemu-prealloc" ||
                             root.text_or_empty(process + "/comm").starts_with("prealloc-");
        if (!is_ours) {
            std::string name = qemu::guest_name(argv, config_reader(root, pid));
            found.push_back({pid, std::move(name), std::move(argv)});
        }
    }
    return found;
}

RunningGuest examine_guest(const Sysroot& root, const QemuProcess& process) {
    RunningGuest guest;
    guest.pid = process.pid;
    guest.name = process.name;
    try {
        const auto described = described_guest(root, process);
        guest.is_libvirts = described && described->run_by_libvirt;
        find_vcpus(root, hints_of(described), guest);
    } catch (const prealloc::Error&) { // it has just ended, or is hidden from this user
    }
    guest.background_fill = read_fill_record(root, process.pid);
    count_pages(root, guest);
    return guest;
}

} // namespace status
