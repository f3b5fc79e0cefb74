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
std::set<std::string_view> ram_like_mappings(std::string_view maps) {
    constexpr std::uint64_t smallest = 16 * prealloc::MiB;
    std::set<std::string_view> starts;
    for (const auto line : split(maps, "\n")) {
        const auto fields = split(line, "- ");
        if (fields.size() > 3 && prealloc::contains(line, " rw-") &&
            prealloc::parse_number(fields[1], 16).value_or(0) >=
                prealloc::parse_number(fields[0], 16).value_or(0) + smallest) {
            starts.insert(fields[0]);
        }
    }
    return starts;
}

std::optional<prealloc::PoolCounts> read_pages(const Sysroot& root, const std::string& process) {
    const std::string maps = root.text_or_empty(process + "/maps");
    const std::string numa_maps = root.text_or_empty(process + "/numa_maps");
    if (numa_maps.empty()) {
        return std::nullopt;
    }
    const auto ram = ram_like_mappings(maps);
    prealloc::PoolCounts pages;
    for (const auto line : split(numa_maps, "\n")) {
        const auto fields = split(line, " ");
        const auto page_size =
            prealloc::labelled_number(line, "kernelpagesize_kB=") * prealloc::KiB;
        if (!prealloc::contains(line, " huge ") && (fields.empty() || !ram.contains(fields[0]))) {
            continue;
        }
        for (const auto field : fields) {
            const auto parts = split(field.substr(1), "=");
            if (field.starts_with('N') && parts.size() == 2) {
                const auto node = static_cast<int>(prealloc::parse_number(parts[0]).value_or(0));
                pages[{page_size, node}] += prealloc::parse_number(parts[1]).value_or(0);
            }
        }
    }
    return pages;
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
    // QEMU has mapped only those pages of a background fill that the guest has touched.
    std::uint64_t filled = 0;
    for (const auto& [pool, count] :
         background_fill ? background_fill->found : prealloc::PoolCounts{}) {
        filled += pool.node == node ? count * pool.page_size : 0;
    }
    return std::max(bytes, filled);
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
        // A wrapper that is still filling, and its helpers, carry QEMU's command line.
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
    guest.pages = read_pages(root, fmt::format("/proc/{}", process.pid));
    guest.background_fill = read_fill_record(root, process.pid);
    return guest;
}

} // namespace status
