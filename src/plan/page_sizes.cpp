#include "plan/page_sizes.hpp"

#include "plan/steps.hpp"

#include <fmt/core.h>

namespace plan {

std::optional<prealloc::HostSetting> cure_for_small_pages(const prealloc::SmallPages& host,
                                                          const qemu::Backend& backend) {
    using Type = qemu::Backend::Type;
    if (!backend.is_guest_ram() || backend.hugetlb ||
        (backend.type != Type::ram && backend.type != Type::memfd)) {
        return std::nullopt;
    }
    return backend.share || backend.type == Type::memfd ? host.shared_memory : host.private_memory;
}

void check_page_sizes(const Inputs& inputs, Plan& plan) {
    std::map<std::string, std::uint64_t> bytes_by_command;
    for (BackendPlan& item : plan.backends) {
        const auto cure = cure_for_small_pages(inputs.facts.small_pages, item.backend);
        item.has_small_pages = cure && item.page_size == 0;
        if (cure && item.has_small_pages && (item.is_resident || inputs.settings.is_forecast)) {
            bytes_by_command[fmt::format("echo {} > {}", cure->value, cure->file)] +=
                item.backend.size;
        }
    }
    for (const auto& [command, bytes] : bytes_by_command) {
        if (bytes >= large_guest_bytes) {
            plan.warnings.push_back(
                {Kind::small_pages, {Bytes{bytes}, command, std::string(cost_of_small_pages)}});
        }
    }
}

} // namespace plan
