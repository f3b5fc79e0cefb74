#include "report/plan_table.hpp"

#include "output/text.hpp"
#include "prealloc/system/sizes.hpp"
#include "prealloc/system/text.hpp"

#include <fmt/core.h>
#include <fmt/format.h>

namespace report {
namespace {

using output::format_table;
using output::Row;
using prealloc::format_size;
using prealloc::IdSet;

std::string backends_table(const plan::Plan& plan) {
    std::vector<Row> rows{{"BACKEND", "SIZE", "PAGES", "POLICY", "ACTION", "REASON"}};
    for (const auto& item : plan.backends) {
        rows.push_back({item.backend.id.empty() ? "(-m)" : item.backend.id,
                        format_size(item.backend.size),
                        item.page_size != 0 ? format_size(item.page_size) : "ordinary",
                        fmt::format("{} {}", prealloc::policy_name(item.binding.mode),
                                    item.binding.nodes.to_string()),
                        std::string(plan::action_name(item.action)), item.reason});
    }
    return rows.size() > 1 ? format_table(rows) + "\n" : "";
}

std::string shares_table(const plan::Plan& plan) {
    std::vector<Row> rows{{"BACKEND", "NODE", "PAGES", "ZEROED BY CPUS"}};
    for (const auto& item : plan.backends) {
        for (const auto& [node, pages] : item.planned_pages(plan.base_page_size)) {
            rows.push_back({item.backend.id, std::to_string(node), std::to_string(pages),
                            plan.crews.at(node).cpus.to_string()});
        }
    }
    std::string text = rows.size() > 1 ? format_table(rows) + "\n" : "";
    for (const auto& [pool, pages] : plan.growth) {
        text += fmt::format("Node {}'s pool of {} pages grows by {}.\n", pool.node,
                            format_size(pool.page_size), pages);
    }
    return plan.growth.empty() ? text : text + "\n";
}

std::string pins_table(const plan::Plan& plan) {
    std::vector<std::pair<IdSet, IdSet>> groups;
    for (const auto& [index, mask] : plan.pins.vcpus) {
        if (groups.empty() || groups.back().second != mask) {
            groups.emplace_back(IdSet{}, mask);
        }
        groups.back().first.insert(index);
    }
    std::vector<Row> rows{{"VCPUS", "RUN ON CPUS"}};
    for (const auto& [indexes, mask] : groups) {
        rows.push_back({indexes.to_string(), mask.to_string()});
    }
    IdSet vcpus;
    IdSet cpus;
    for (const auto& [index, pin] : plan.libvirts_pins) {
        vcpus.insert(index);
        cpus |= pin;
    }
    const std::string text =
        (groups.empty() ? "" : format_table(rows) + "\n") +
        (vcpus.empty() ? ""
                       : fmt::format("libvirt pins {}, to {}.\n\n", name_ids("vCPU", vcpus),
                                     name_ids("CPU", cpus)));
    return text.empty() ? "The vCPUs are not pinned.\n\n" : text;
}

std::string devices_table(const plan::Plan& plan) {
    std::vector<Row> rows{{"DEVICE", "NODE"}};
    for (const plan::DeviceSite& device : plan.devices) {
        rows.push_back({device.name, device.nodes.empty() ? "unknown" : device.nodes.to_string()});
    }
    return rows.size() > 1 ? format_table(rows) + "\n" : "";
}

} // namespace

std::string plan_tables(const plan::Plan& plan) {
    return backends_table(plan) + shares_table(plan) + devices_table(plan) + pins_table(plan);
}

std::string plan_command_line(const plan::Plan& plan) {
    std::string command;
    for (const auto& word : plan.argv) {
        command += command.empty() ? "" : (word.starts_with('-') ? " \\\n    " : " ");
        command += output::printable(prealloc::shell_quoted(word));
    }
    return command + "\n";
}

} // namespace report
