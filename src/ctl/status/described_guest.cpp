#include "ctl/status/described_guest.hpp"

#include "ctl/status/arriving.hpp"
#include "prealloc/system/process.hpp"
#include "prealloc/system/sizes.hpp"
#include "prealloc/system/text.hpp"
#include "qemu/machine.hpp"
#include "qemu/rewrite.hpp"
#include "report/fill_record.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace status {
namespace {

using qemu::Backend;

/// What the kernel says of the mapping that has a backend's size.
struct BackendMapping {
    std::uint64_t huge_page_size = 0; ///< 0 for ordinary memory
    bool is_full = false;
};

/// By the size of the backend, for those that this user can see. Equal sizes go in order.
std::multimap<std::uint64_t, BackendMapping> mappings_of(const prealloc::Host& host,
                                                         const qemu::Process& process) {
    std::multimap<std::uint64_t, BackendMapping> mappings;
    if (const auto listed = mappings_if_arriving({}, process)) {
        for (const auto& [size, huge_page_size] : *listed) {
            mappings.insert({size, {huge_page_size, true}}); // no fill goes on under -incoming
        }
        return mappings;
    }
    const std::string directory = prealloc::process_directory(process.pid);
    auto present = prealloc::read_present_pages(directory);
    for (const auto& [start, range] : prealloc::read_mapped_ranges(directory)) {
        const prealloc::PresentPages& pages = present[start];
        // The kernel names the page size only of a mapping that has a page.
        const auto page_size = pages.page_size != 0 ? pages.page_size : host.default_page_size;
        if (range.is_ram_block) {
            mappings.insert({range.size,
                             {range.is_hugetlb ? page_size : 0,
                              prealloc::total_pages(pages.by_node) * page_size >= range.size}});
        }
    }
    return mappings;
}

std::uint64_t huge_page_size_of(const prealloc::Host& host, const prealloc::Mount* mount) {
    if (mount == nullptr || mount->type != "hugetlbfs") {
        return 0;
    }
    return prealloc::parse_size(mount->option("pagesize").value_or(""))
        .value_or(host.default_page_size);
}

void replace_mem_path(const prealloc::Host& host, const std::optional<BackendMapping>& mapping,
                      Backend& backend) {
    const prealloc::Mount* mount = prealloc::mount_holding(host.mounts, backend.mem_path);
    const auto page_size = mapping ? mapping->huge_page_size : huge_page_size_of(host, mount);
    if (page_size == 0) {
        backend.mem_path = mount != nullptr && mount->type == "tmpfs" ? mount->point : "/";
        return;
    }
    for (const prealloc::Mount& other : host.mounts) {
        mount = huge_page_size_of(host, mount) == page_size ? mount : &other;
    }
    if (huge_page_size_of(host, mount) == page_size) {
        backend.mem_path = mount->point;
    } else {
        backend.type = Backend::Type::memfd;
        backend.mem_path.clear();
        backend.hugetlb = true;
        backend.hugetlb_size = page_size;
    }
}

/// A launch that fills in place adds a monitor for its companion.
bool has_companions_monitor(const qemu::Guest& guest) {
    return std::ranges::any_of(guest.line.configs, [](const auto& config) {
        return std::ranges::any_of(config.second, [](const qemu::Section& section) {
            return prealloc::contains(section.text, "qemu-prealloc");
        });
    });
}

qemu::Edits layout_of(const qemu::Guest& guest, const Backend& backend, const std::string& id) {
    const bool is_file = backend.type == Backend::Type::file;
    const char* type = is_file ? "file" : backend.type == Backend::Type::ram ? "ram" : "memfd";
    qemu::Edits object{{"qom-type", fmt::format("memory-backend-{}", type)},
                       {"id", id},
                       {"size", backend.size},
                       {"share", backend.share},
                       {"prealloc", backend.prealloc == true}};
    if (is_file) {
        object.push_back({"mem-path", backend.mem_path});
    } else if (backend.hugetlb) {
        object.push_back({"hugetlb", true});
    }
    if (backend.hugetlb && backend.hugetlb_size != 0) {
        object.push_back({"hugetlbsize", backend.hugetlb_size});
    }
    if (!backend.policy.nodes.empty()) {
        object.push_back({"host-nodes", backend.policy.nodes});
        object.push_back({"policy", std::string(prealloc::policy_name(backend.policy.mode))});
    }
    if (const auto threads =
            backend.entry ? guest.line.entries[*backend.entry].properties.number("prealloc-threads")
                          : std::nullopt) {
        object.push_back({"prealloc-threads", *threads});
    }
    return object;
}

} // namespace

std::optional<qemu::Guest> guest_to_plan(const prealloc::Host& host, const qemu::Process& process) {
    auto guest = qemu::described_guest({}, process);
    if (!guest) {
        return std::nullopt;
    }
    auto mappings = mappings_of(host, process);
    const bool fills_behind = report::read_fill_record({}, process.pid).has_value();
    for (Backend& backend : guest->backends) {
        std::optional<BackendMapping> mapping;
        if (const auto found = mappings.lower_bound(backend.size);
            found != mappings.end() && found->first == backend.size) {
            mapping = mappings.extract(found).mapped();
        }
        if (!backend.mem_path.empty()) {
            replace_mem_path(host, mapping, backend);
        }
        // The launcher writes prealloc=off for what it fills in place.
        if (backend.prealloc == false && has_companions_monitor(*guest)) {
            backend.prealloc = fills_behind || !mapping || mapping->is_full;
        }
    }
    return guest;
}

qemu::Argv memory_layout_line(const std::string& program, const qemu::Guest& guest) {
    qemu::Argv argv{program, "-no-user-config", "-smp",
                    std::to_string(guest.processors.at_start.size())};
    const auto add = [&](const char* option, const std::string& value) {
        argv.insert(argv.end(), {option, value});
    };
    std::string name;
    for (const char letter : guest.name) {
        name.append(letter == ',' ? 2 : 1, letter);
    }
    add("-name", "guest=" + name);
    if (const std::string type = qemu::read_machine(guest.line).type;
        !type.empty() &&
        type.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-._") == std::string::npos) {
        add("-machine", type);
    }
    if (guest.pins_for_dma || guest.locks_memory) {
        add("-overcommit", "mem-lock=on");
    }
    std::uint64_t boot_bytes = 0;
    for (const Backend& backend : guest.backends) {
        if (!backend.is_guest_ram()) {
            continue;
        }
        const std::string id = fmt::format("m{}", argv.size());
        add("-object", qemu::object_option(layout_of(guest, backend, id)));
        if (backend.use == Backend::Use::dimm) {
            add("-device", "pc-dimm,memdev=" + id);
        } else {
            add("-numa", "node,memdev=" + id);
            boot_bytes += backend.size;
        }
    }
    add("-m", fmt::format("{}B", boot_bytes));
    return argv;
}

} // namespace status
