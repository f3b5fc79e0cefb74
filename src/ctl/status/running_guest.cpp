#include "ctl/status/running_guest.hpp"

#include "ctl/status/arriving.hpp"
#include "ctl/status/vcpu_threads.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/process.hpp"
#include "prealloc/system/sizes.hpp"
#include "survey/device_sites.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include <fmt/core.h>
#include <fmt/format.h>

namespace status {
namespace {

using prealloc::Sysroot;

void count_pages(const Sysroot& root, RunningGuest& guest) {
    constexpr std::uint64_t smallest_ram = 16 * prealloc::MiB; // leaves out firmware
    const std::string process = prealloc::process_directory(guest.pid);
    auto& fill = guest.background_fill;
    auto ranges = prealloc::read_mapped_ranges(process, root);
    for (const auto& [address, mapping] : prealloc::read_present_pages(process, root)) {
        const prealloc::MappedRange& range = ranges[address];
        const bool is_like_ram = range.is_ram_block && range.size >= smallest_ram;
        prealloc::PoolCounts& pages = guest.pages ? *guest.pages : guest.pages.emplace();
        if (mapping.is_hugetlb || is_like_ram) {
            prealloc::add_pages(pages, mapping.page_size, mapping.by_node);
        }
        if (!mapping.is_hugetlb && is_like_ram) {
            // The kernel counts them for a whole mapping, so each node gets its part.
            const double per_page = static_cast<double>(range.transparent_huge_bytes) /
                                    static_cast<double>(prealloc::total_pages(mapping.by_node));
            for (const auto& [node, count] : mapping.by_node) {
                guest.transparent_huge_bytes[{mapping.page_size, node}] += std::min<std::uint64_t>(
                    std::llround(per_page * static_cast<double>(count)), count * mapping.page_size);
            }
        }
        if (fill && std::ranges::count(fill->addresses, address) > 0) {
            fill->filled_bytes += prealloc::total_pages(mapping.by_node) * mapping.page_size;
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

std::optional<std::uint64_t> RunningGuest::transparent_bytes_in(prealloc::PoolId pages_of) const {
    const auto found = transparent_huge_bytes.find(pages_of);
    return found == transparent_huge_bytes.end() ? std::nullopt : std::optional(found->second);
}

std::vector<std::string> RunningGuest::memory_lines() const {
    std::vector<std::string> lines;
    for (const auto& [pool, count] : pages.value_or(prealloc::PoolCounts{})) {
        const auto bytes = count * pool.page_size;
        const auto huge = transparent_bytes_in(pool);
        lines.push_back(
            huge ? fmt::format("{} of ordinary RAM on node {}, {}% in transparent huge pages",
                               prealloc::format_size(bytes), pool.node,
                               *huge * 100 / std::max<std::uint64_t>(bytes, 1))
                 : fmt::format("{} in {} pages on node {}", prealloc::format_size(bytes),
                               prealloc::format_size(pool.page_size), pool.node));
    }
    return lines;
}

RunningGuest examine_guest(const Sysroot& root, const qemu::Process& process) {
    RunningGuest guest;
    guest.pid = process.pid;
    guest.name = process.name;
    guest.uuid = process.uuid();
    try {
        const auto described = qemu::described_guest(root, process);
        guest.is_libvirts = described && described->run_by_libvirt;
        guest.devices = survey::sites_of(root, described ? described->devices : qemu::Devices{},
                                         prealloc::process_directory(process.pid));
        find_vcpus(root, hints_of(described), guest);
    } catch (const prealloc::Error&) { // it has just ended, or is hidden from this user
    }
    guest.background_fill = report::read_fill_record(root, process.pid);
    guest.may_be_arriving = mappings_if_arriving(root, process).has_value();
    if (!guest.may_be_arriving) {
        count_pages(root, guest);
    }
    return guest;
}

} // namespace status
