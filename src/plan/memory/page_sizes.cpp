#include "plan/memory/page_sizes.hpp"

#include "plan/memory/steps.hpp"
#include "plan/steps.hpp"

#include <fmt/core.h>
#include <fmt/format.h>

namespace plan {

std::optional<prealloc::HostSetting> cure_for_small_pages(const prealloc::SmallPages& host,
                                                          const qemu::Backend& backend) {
    using Type = qemu::Backend::Type;
    if (!backend.is_guest_ram() || backend.hugetlb ||
        (backend.type != Type::ram && (backend.type != Type::memfd || !backend.share))) {
        return std::nullopt;
    }
    return backend.share ? host.shared_memory : host.private_memory;
}

void check_page_sizes(const Inputs& inputs, Plan& plan) {
    std::map<std::string, std::uint64_t> bytes_by_command;
    for (BackendPlan& item : plan.backends) {
        const auto cure = cure_for_small_pages(inputs.facts.small_pages, item.backend);
        // Each write copies one small page, whatever the host's settings.
        const bool is_copied =
            item.backend.type == qemu::Backend::Type::memfd && !item.backend.share;
        item.has_small_pages = (cure || is_copied) && item.page_size == 0;
        if (!item.has_small_pages || !(item.is_resident || inputs.settings.is_forecast)) {
            continue;
        }
        if (is_copied && item.backend.size >= large_guest_bytes) {
            plan.warnings.push_back(notice(
                Kind::small_pages,
                "backend {} is a private memfd, which gets no transparent huge pages, and {}; use "
                "memory-backend-ram, or take <source type='memfd'/> out of the domain",
                item.backend.id, std::string(cost_of_small_pages)));
        } else if (cure) {
            bytes_by_command[fmt::format("echo {} > {}", cure->value, cure->file)] +=
                item.backend.size;
        }
    }
    for (const auto& [command, bytes] : bytes_by_command) {
        if (bytes >= large_guest_bytes) {
            plan.warnings.push_back(notice(Kind::small_pages,
                                           "transparent huge pages are off for {0} of the guest's "
                                           "RAM, and {2}; turn them on with '{1}'",
                                           prealloc::format_size(bytes), command,
                                           std::string(cost_of_small_pages)));
        }
    }
}

} // namespace plan
