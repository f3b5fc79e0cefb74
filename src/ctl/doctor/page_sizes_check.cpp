#include "ctl/doctor/checks.hpp"
#include "plan/memory/page_sizes.hpp"
#include "prealloc/system/text.hpp"
#include "qemu/processes.hpp"

#include <fmt/core.h>
#include <fmt/format.h>

namespace doctor {

Findings check_page_sizes(const CheckContext& context) {
    const prealloc::SmallPages host = prealloc::read_small_pages({});
    // By the value and the file that would cure it, and then by guest.
    std::map<std::vector<std::string>, std::map<std::string, std::uint64_t>> small;
    const auto add = [&](const auto& cure, const std::string& guest, std::uint64_t bytes) {
        if (cure && context.configuration.choices_for(guest).settings.hugepages == 0) {
            small[{cure->value, cure->file}][guest] += bytes;
        }
    };
    for (const libvirt::Domain& domain : context.domains) {
        add(host.private_memory, domain.name, domain.private_bytes);
        add(host.shared_memory, domain.name, domain.memfd_bytes);
    }
    for (const qemu::Process& process : qemu::find_processes({})) {
        const auto guest = qemu::described_guest({}, process).value_or(qemu::Guest{});
        for (const qemu::Backend& backend :
             guest.run_by_libvirt ? std::vector<qemu::Backend>{} : guest.backends) {
            add(plan::cure_for_small_pages(host, backend),
                guest.name.empty() ? fmt::format("PID {}", process.pid) : guest.name, backend.size);
        }
    }
    Findings findings;
    for (const auto& [cure, guests] : small) {
        std::vector<std::string> large;
        for (const auto& [name, bytes] : guests) {
            if (bytes >= plan::large_guest_bytes) {
                large.push_back(name);
            }
        }
        if (!large.empty()) {
            findings.emplace_back(
                "page-sizes", Level::warning,
                fmt::format("transparent huge pages are off for the RAM of {}, and {}",
                            prealloc::join(large, ", "), plan::cost_of_small_pages),
                Remedy{Cure::allow_huge_pages, cure});
        }
    }
    if (findings.empty()) {
        findings.emplace_back("page-sizes", Level::ok, "no large guest is kept on small pages");
    }
    return findings;
}

} // namespace doctor
