#include "report/summary.hpp"

#include "output/text.hpp"

#include <fmt/format.h>

namespace report {
namespace {

using prealloc::format_size;

/// Some of a guest's memory, as in "8 GiB of hugepages on node 0".
class Portion {
public:
    void add(const plan::BackendPlan& item, const prealloc::PageCounts& pages) {
        bytes_ += item.backend.size;
        nodes_ |= prealloc::nodes_of(pages) - prealloc::IdSet{prealloc::unknown_node};
        kinds_.insert(item.page_size != 0 ? "hugepages" : "ordinary RAM");
    }
    [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
    [[nodiscard]] std::string text() const {
        return format_size(bytes_) + " of " + (kinds_.size() == 1 ? *kinds_.begin() : "memory") +
               (nodes_.empty() ? "" : " on " + prealloc::name_ids("node", nodes_));
    }

private:
    std::uint64_t bytes_ = 0;
    prealloc::IdSet nodes_;
    std::set<std::string> kinds_;
};

std::string filled_part(const Outcome& outcome) {
    Portion filled;
    bool is_all_supplied = outcome.warm_bytes.has_value();
    for (const auto& item : outcome.plan.backends) {
        if (const auto found = outcome.placement.find(item.backend.id);
            found != outcome.placement.end()) {
            filled.add(item, found->second);
            is_all_supplied = is_all_supplied && item.supplied;
        }
    }
    if (filled.bytes() == 0) {
        return {};
    }
    const double seconds = outcome.phases.milliseconds("fill") / 1000;
    const double rate = static_cast<double>(filled.bytes()) / prealloc::GiB / seconds;
    return fmt::format("{} {}{} in {:.3f} s ({})", is_all_supplied ? "got" : "filled",
                       filled.text(), is_all_supplied ? " from the service" : "", seconds,
                       outcome.warm_bytes ? format_size(*outcome.warm_bytes) + " warm"
                                          : fmt::format("{:.1f} GiB/s", rate));
}

std::string background_part(const Outcome& outcome) {
    Portion behind;
    for (const auto& item : outcome.plan.backends) {
        if (item.in_background) {
            behind.add(item, item.planned_pages(outcome.plan.base_page_size));
        }
    }
    if (behind.bytes() > 0) {
        return "filling " + behind.text() + " in the background";
    }
    for (const auto& item : outcome.plan.backends) {
        if (item.action == plan::Action::fill && !item.why_foreground.empty()) {
            return "not in the background, as " + item.why_foreground;
        }
    }
    return {};
}

} // namespace

std::string summary(const Outcome& outcome) {
    const plan::Plan& plan = outcome.plan;
    std::vector<std::string> parts;
    for (auto part : {filled_part(outcome), background_part(outcome)}) {
        if (!part.empty()) {
            parts.push_back(std::move(part));
        }
    }
    for (const auto action : {plan::Action::delegate, plan::Action::leave}) {
        std::vector<const plan::BackendPlan*> items;
        for (const auto& item : plan.backends) {
            if (item.action == action) {
                items.push_back(&item);
            }
        }
        if (items.empty() ||
            (action == plan::Action::leave && parts.empty() && !plan.warnings.empty())) {
            continue;
        }
        const std::string& id = items[0]->backend.id;
        parts.push_back(fmt::format(
            "{} {}{} ({})", action == plan::Action::leave ? "leaving" : "QEMU preallocates",
            id.empty() ? "the guest's RAM" : "backend " + id,
            items.size() > 1 ? fmt::format(" and {} more", items.size() - 1) : "",
            items[0]->reason));
    }
    if (plan.pins_vcpus()) {
        parts.push_back(output::count_of(plan.pins.vcpus.size(), "vCPU") + " to be pinned");
    }
    if (parts.empty() && plan.warnings.empty()) {
        return "starting QEMU unchanged: it has no memory backend that we know";
    }
    return prealloc::join(parts, "; ");
}

} // namespace report
