#include "output/text.hpp"
#include "ctl/status/view.hpp"
#include "prealloc/system/sizes.hpp"
#include "prealloc/system/text.hpp"

#include <fmt/core.h>
#include <fmt/format.h>

namespace status {
namespace {

using output::format_table;
using output::printable;
using output::Row;
using prealloc::format_size;
using prealloc::IdSet;
using prealloc::name_ids;

std::vector<Row> pool_rows(const StatusView& view, int node) {
    std::vector<Row> rows;
    for (const auto& [page_size, pool] : view.host.pools) {
        const prealloc::NodePool pages = pool.on(node);
        const auto used = prealloc::left_after(pages.total, pages.free);
        if (pages.total > 0) {
            rows.push_back(
                {format_size(page_size) + " pages",
                 output::format_bar(static_cast<double>(used) / static_cast<double>(pages.total),
                                    20),
                 fmt::format("{} of {} in use, {} free", used, pages.total, pages.free)});
        }
    }
    return rows.empty() ? std::vector<Row>{{"no hugepages"}} : rows;
}

std::vector<Row> tenant_rows(const StatusView& view, int node) {
    std::vector<Row> rows;
    for (const auto& guest : view.guests) {
        IdSet vcpus;
        for (const auto& vcpu : guest.vcpus) {
            if (!(vcpu.cpus & view.host.nodes.at(node).cpus).empty()) {
                vcpus.insert(vcpu.index);
            }
        }
        if (const auto bytes = guest.bytes_on(node); bytes > 0 || !vcpus.empty()) {
            rows.push_back(
                {guest.label(), guest.pages ? format_size(bytes) : "?", name_ids("vCPU", vcpus)});
        }
    }
    for (const auto& entry : view.stock) {
        if (const auto pages = entry.pages.find(node); pages != entry.pages.end()) {
            rows.push_back({entry.guest.empty() ? "stock" : "stock for " + entry.guest,
                            format_size(pages->second * entry.page_size),
                            entry.state + (entry.kept ? ", kept warm" : "")});
        }
    }
    return rows;
}

std::string node_box(const StatusView& view, int node) {
    const IdSet& cpus = view.host.nodes.at(node).cpus;
    std::string title = fmt::format("node {}: {}", node, name_ids("CPU", cpus));
    for (const auto& [label, some] : {std::pair{"isolated", view.host.isolated_cpus & cpus},
                                      std::pair{"dedicated", view.dedicated_cpus & cpus}}) {
        title += some.empty() ? "" : fmt::format("; {}: {}", label, name_ids("CPU", some));
    }
    return "┌─ " + title + "\n" + format_table(pool_rows(view, node), "│  ") +
           format_table(tenant_rows(view, node), "│  ") + "└─\n";
}

std::string memory_line(const RunningGuest& guest) {
    if (guest.may_be_arriving) {
        return "its memory is read only once it has run under KVM, or a migration could be harmed";
    }
    if (!guest.pages) {
        return "only root and its own user may see its memory";
    }
    const auto parts = guest.memory_lines();
    return parts.empty() ? "no memory is in use yet" : prealloc::join(parts, "\n  ");
}

std::string device_lines(const RunningGuest& guest) {
    std::string text;
    for (const plan::DeviceSite& device : guest.devices) {
        text += "  " + printable(device.text()) + "\n";
    }
    return text;
}

std::string fill_line(const report::FillRecord& fill) {
    const double fraction =
        static_cast<double>(fill.filled_bytes) / static_cast<double>(fill.total_bytes);
    return fmt::format("  background fill {} {} of {}, {}\n", output::format_bar(fraction, 20),
                       format_size(fill.filled_bytes), format_size(fill.total_bytes),
                       printable(fill.state));
}

std::string origin_line(const RunningGuest& guest) {
    if (!guest.is_wrapped) {
        return "no sign of the launcher, and no journal that could tell for sure";
    }
    if (guest.start) {
        return "wrapped: " + report::start_summary(*guest.start, "not timed");
    }
    return *guest.is_wrapped ? "wrapped: started through the launcher"
                             : "plain: started without the launcher";
}

std::string guest_section(const RunningGuest& guest) {
    std::vector<Row> rows{{"VCPU", "THREAD", "MAY RUN ON", "STEAL"}};
    for (const auto& vcpu : guest.vcpus) {
        rows.push_back({std::to_string(vcpu.index), std::to_string(vcpu.thread),
                        vcpu.cpus.to_string(),
                        vcpu.steal_percent ? fmt::format("{:.1f}%", *vcpu.steal_percent) : "?"});
    }
    return "\n" + printable(guest.label()) + "\n  " + origin_line(guest) + "\n  " +
           memory_line(guest) + "\n" + device_lines(guest) +
           (guest.background_fill ? fill_line(*guest.background_fill) : "") +
           (guest.vcpus.empty() ? "" : format_table(rows, "  ")) +
           (guest.vcpus_inferred ? "  Its threads have no names; with -name debug-threads=on, its "
                                   "vCPUs are known for sure.\n"
                                 : "");
}

} // namespace

std::string status_text(const StatusView& view) {
    std::string text;
    for (const int node : view.host.node_ids()) {
        text += node_box(view, node);
    }
    for (const auto& [page_size, pool] : view.host.pools) {
        if (pool.reserved > 0) {
            text += fmt::format("{} free pages of {} are reserved, host-wide.\n", pool.reserved,
                                format_size(page_size));
        }
    }
    for (const auto& guest : view.guests) {
        text += guest_section(guest);
    }
    text += view.guests.empty() ? "\nNo QEMU is running.\n" : "";
    text += view.findings.empty() ? "" : "\n";
    for (const auto& finding : view.findings) {
        text += "! " + printable(finding.message) + "\n";
    }
    return text;
}

} // namespace status
