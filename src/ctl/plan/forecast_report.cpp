#include "ctl/plan/forecast_report.hpp"

#include "output/text.hpp"
#include "prealloc/system/text.hpp"
#include "report/json_parts.hpp"

#include <algorithm>

#include <fmt/core.h>
#include <fmt/format.h>

namespace ctl {
namespace {

using output::Json;
using prealloc::format_size;
using Lines = std::vector<std::string>;

std::string verdict_on(const Member& member) {
    if (member.is_running) {
        return "running";
    }
    if (!member.admission) {
        return "unknown";
    }
    if (!member.admission->starts()) {
        return "fails";
    }
    return member.admission->fits() ? "starts" : "starts-unpinned";
}

std::string start_of(const Member& member) {
    if (member.start.empty()) {
        return "-";
    }
    return member.start + (member.is_wrapped || member.start == "unchanged" ? "" : " once wrapped");
}

Lines problems_of(const Member& member) {
    if (!member.why_unknown.empty()) {
        return {member.why_unknown};
    }
    return member.admission ? plan::lines_of(member.admission->problems) : Lines{};
}

Lines warnings_of(const Member& member) {
    Lines lines = member.admission ? plan::lines_of(member.admission->warnings) : Lines{};
    lines.insert(lines.end(), member.notes.begin(), member.notes.end());
    return lines;
}

std::string members_text(const Forecast& forecast) {
    std::vector<output::Row> rows{
        {"DOMAIN", "WRAPPED", "VERDICT", "START", "TAKES HUGEPAGES", "DEDICATED CPUS"}};
    std::string remarks;
    for (const Member& member : forecast.members) {
        const Admission admission = member.admission.value_or(Admission{});
        Lines pages;
        for (const auto& [pool, count] : admission.pages) {
            pages.push_back(
                fmt::format("{} x {} on node {}", count, format_size(pool.page_size), pool.node));
        }
        rows.push_back(
            {member.name, member.is_wrapped ? "yes" : "no", verdict_on(member), start_of(member),
             pages.empty() ? "-" : prealloc::join(pages, ", "),
             admission.dedicated_cpus.empty() ? "-" : admission.dedicated_cpus.to_string()});
        for (const std::string& line : problems_of(member)) {
            remarks += output::printable(member.name + ": " + line) + "\n";
        }
        for (const std::string& line : warnings_of(member)) {
            remarks += output::printable(member.name + ": warning: " + line) + "\n";
        }
    }
    return output::format_table(rows) + (remarks.empty() ? "" : "\n" + remarks);
}

std::string boot_parameters_for(const Forecast& forecast) {
    std::vector<PoolBalance> balances;
    balances.reserve(forecast.pools.size());
    for (const auto& [pool, balance] : forecast.pools) {
        balances.push_back(balance);
    }
    return boot_parameters(balances);
}

std::string pools_table(const Forecast& forecast) {
    std::vector<output::Row> rows{
        {"NODE", "PAGE SIZE", "POOL", "FREE", "WANTED", "SHORT", "POOL FOR ALL"}};
    for (const auto& [pool, each] : forecast.pools) {
        rows.push_back({std::to_string(pool.node), format_size(pool.page_size),
                        std::to_string(each.total), std::to_string(each.available),
                        std::to_string(each.wanted), std::to_string(each.missing),
                        std::to_string(each.total + each.missing)});
    }
    return rows.size() > 1 ? "\n" + output::format_table(rows) : "";
}

std::string nodes_table(const Forecast& forecast) {
    std::vector<output::Row> rows{{"NODE", "ORDINARY RAM", "FREE", "WANTED", "BOUND STRICTLY"}};
    for (const auto& [node, each] : forecast.nodes) {
        rows.push_back({std::to_string(node), format_size(each.total), format_size(each.free),
                        format_size(each.wanted), format_size(each.bound)});
    }
    return rows.size() > 1 ? "\n" + output::format_table(rows) : "";
}

std::string pools_advice(const Forecast& forecast) {
    std::string text;
    for (const auto& [node, bytes] : forecast.excess) {
        text += fmt::format(
            "Node {} is too small for them all, by {}; free memory there, make some smaller, or "
            "move them to another host.\n",
            node, format_size(bytes));
    }
    if (!text.empty()) {
        return "\n" + text;
    }
    for (const auto& [pool, each] : forecast.pools) {
        if (each.missing > 0) {
            text += fmt::format("  echo {} > {}/nr_hugepages\n", each.total + each.missing,
                                prealloc::pool_directory(pool));
        }
    }
    return text.empty() ? text
                        : "\nTo hold them all, enlarge the pools now:\n" + text +
                              "and keep them so with these boot parameters:\n  " +
                              boot_parameters_for(forecast) + "\n";
}

std::string devices_and_bindings_text(const Forecast& forecast) {
    Lines lines;
    for (const auto& [device, domains] : forecast.shared_devices) {
        lines.push_back(
            fmt::format("Device {} is named by {}. Only one of them can run at a time, so "
                        "their memory is not added up.",
                        device, prealloc::join(domains, ", ")));
    }
    for (const auto& [nodes, load] : forecast.overbound) {
        lines.push_back(fmt::format(
            "warning: {} of ordinary RAM is bound strictly to {} by {}, but there is only {}, so a "
            "guest is killed once it is used; give some other nodes or mode='preferred', or make "
            "them smaller",
            format_size(load.bound_bytes), name_ids("node", nodes),
            prealloc::join(load.guests, ", "), format_size(load.capacity_bytes)));
    }
    std::string text = lines.empty() ? "" : "\n";
    for (const std::string& line : lines) {
        text += output::printable(line) + "\n";
    }
    return text;
}

std::string conclusion_of(const Forecast& forecast) {
    const bool order_matters = std::ranges::any_of(forecast.members, [](const Member& member) {
        return member.admission &&
               std::ranges::count(member.admission->warnings, plan::Kind::order_matters,
                                  &plan::Notice::kind) > 0;
    });
    if (forecast.misfits() != 0) {
        return "";
    }
    if (order_matters) {
        return "\nThey fit in this order, but not in every order.\n";
    }
    if (!forecast.overbound.empty()) {
        return "\nThey all start, but cannot all use their RAM.\n";
    }
    return forecast.shared_devices.empty() ? "\nThey all fit.\n"
                                           : "\nThose that can run together fit.\n";
}

std::string cpu_shortages_text(const Forecast& forecast) {
    std::string text;
    for (const auto& [cpus, each] : forecast.cpu_shortages) {
        const std::string where = each.cpus.empty()
                                      ? "where <vcpupin>, their memory and reserved-cpus leave none"
                                      : fmt::format("on {} ({})", name_ids("node", each.nodes),
                                                    name_ids("CPU", each.cpus));
        text += fmt::format("Short of {} to dedicate {}; use fewer vCPUs, or pin = \"numa\".\n",
                            output::count_of(each.missing, "CPU"), where);
    }
    return text.empty() ? text : "\n" + text;
}

Json member_json(const Member& member) {
    const Admission admission = member.admission.value_or(Admission{});
    return {{"name", member.name},
            {"wrapped", member.is_wrapped},
            {"verdict", verdict_on(member)},
            {"start", member.start.empty() ? Json() : Json(member.start)},
            {"pages", report::pages_json(admission.pages)},
            {"dedicated_cpus", admission.dedicated_cpus.ids()},
            {"unpinned_vcpus", admission.unpinned_vcpus.ids()},
            {"warnings", warnings_of(member)},
            {"problems", problems_of(member)}};
}

} // namespace

std::string forecast_text(const Forecast& forecast) {
    if (forecast.members.empty()) {
        return "libvirt has no domains.\n";
    }
    return members_text(forecast) + pools_table(forecast) + nodes_table(forecast) +
           pools_advice(forecast) + cpu_shortages_text(forecast) +
           devices_and_bindings_text(forecast) + conclusion_of(forecast);
}

std::string forecast_json(const Forecast& forecast) {
    Json json{{"format", output::json_format},
              {"fits", forecast.misfits() == 0},
              {"domains", report::list_json(forecast.members, member_json)}};
    for (const char* list : {"pools", "nodes", "cpu_shortages", "overbound", "shared_devices"}) {
        json[list] = Json::array();
    }
    for (const auto& [pool, each] : forecast.pools) {
        json["pools"].push_back({{"node", pool.node},
                                 {"page_size", pool.page_size},
                                 {"total", each.total},
                                 {"free", each.available},
                                 {"wanted", each.wanted},
                                 {"short", each.missing},
                                 {"total_for_all", each.total + each.missing}});
    }
    for (const auto& [node, each] : forecast.nodes) {
        json["nodes"].push_back({{"node", node},
                                 {"total_bytes", each.total},
                                 {"free_bytes", each.free},
                                 {"wanted_bytes", each.wanted},
                                 {"bound_bytes", each.bound}});
    }
    for (const auto& [cpus, each] : forecast.cpu_shortages) {
        json["cpu_shortages"].push_back(
            {{"nodes", each.nodes.ids()}, {"cpus", cpus.ids()}, {"short", each.missing}});
    }
    for (const auto& [nodes, load] : forecast.overbound) {
        json["overbound"].push_back({{"nodes", nodes.ids()},
                                     {"domains", load.guests},
                                     {"bound_bytes", load.bound_bytes},
                                     {"total_bytes", load.capacity_bytes}});
    }
    for (const auto& [device, domains] : forecast.shared_devices) {
        json["shared_devices"].push_back({{"name", device}, {"domains", domains}});
    }
    json["boot_parameters"] = forecast.excess.empty() ? boot_parameters_for(forecast) : "";
    return output::json_text(std::move(json));
}

} // namespace ctl
