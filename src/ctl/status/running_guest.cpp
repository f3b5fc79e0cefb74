#include "ctl/status/running_guest.hpp"

#include "ctl/status/vcpu_threads.hpp"
#include "prealloc/error.hpp"
#include "prealloc/sizes.hpp"
#include "prealloc/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

namespace status {
namespace {

using prealloc::split;
using prealloc::Sysroot;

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
    for (const auto& [address, mapping] : qemu::read_mappings(root, process)) {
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

RunningGuest examine_guest(const Sysroot& root, const qemu::Process& process) {
    RunningGuest guest;
    guest.pid = process.pid;
    guest.name = process.name;
    try {
        const auto described = qemu::described_guest(root, process);
        guest.is_libvirts = described && described->run_by_libvirt;
        find_vcpus(root, hints_of(described), guest);
    } catch (const prealloc::Error&) { // it has just ended, or is hidden from this user
    }
    guest.background_fill = record::read_fill_record(root, process.pid);
    count_pages(root, guest);
    return guest;
}

} // namespace status
