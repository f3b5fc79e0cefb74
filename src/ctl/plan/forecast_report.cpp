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
        const plan::Admission admission = member.admission.value_or(plan::Admission{});
        Lines pages;
        for (const auto& [pool, count] : admission.pages) {
            pages.push_back(fmt::format("{} x {} on node {}", count,
                                        prealloc::format_size(pool.page_size), pool.node));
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

std::string pools_text(const Forecast& forecast) {
    std::vector<output::Row> rows{
        {"NODE", "PAGE SIZE", "POOL", "FREE", "WANTED", "SHORT", "POOL FOR ALL"}};
    std::string commands;
    std::string remarks;
    for (const plan::PoolBalance& each : forecast.pools) {
        const auto size = prealloc::format_size(each.pool.page_size);
        rows.push_back({std::to_string(each.pool.node), size, std::to_string(each.total),
                        std::to_string(each.available), std::to_string(each.wanted),
                        std::to_string(each.missing), std::to_string(each.total + each.missing)});
        if (each.missing > 0) {
            commands += fmt::format("  echo {} > {}/nr_hugepages\n", each.total + each.missing,
                                    prealloc::pool_directory(each.pool));
        }
    }
    std::string text = rows.size() > 1 ? "\n" + output::format_table(rows) : "";
    for (const auto& [node, bytes] : forecast.excess) {
        remarks += fmt::format(
            "Node {} is too small for them all, by {}; free memory there, make some smaller, or "
            "move them to another host.\n",
            node, prealloc::format_size(bytes));
    }
    if (!commands.empty() && forecast.excess.empty()) {
        text += (remarks.empty() ? "\nTo hold them all, enlarge the pools now:\n" + commands +
                                       "and keep them so with these boot parameters:\n  "
                                 : "\nTo hold them all, boot with these parameters:\n  ") +
                plan::boot_parameters(forecast.pools) + "\n";
    }
    return text + remarks;
}

std::string cpu_shortages_text(const Forecast& forecast) {
    std::string text;
    for (const plan::CpuShortage& each : forecast.cpu_shortages) {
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
    const plan::Admission admission = member.admission.value_or(plan::Admission{});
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
    const bool order_matters = std::ranges::any_of(forecast.members, [](const Member& member) {
        return member.admission &&
               std::ranges::count(member.admission->warnings, plan::Kind::order_matters,
                                  &plan::Notice::kind) > 0;
    });
    return members_text(forecast) + pools_text(forecast) + cpu_shortages_text(forecast) +
           (forecast.misfits() != 0 ? ""
            : order_matters         ? "\nThey fit in this order, but not in every order.\n"
                                    : "\nThey all fit.\n");
}

std::string forecast_json(const Forecast& forecast) {
    Json json{{"format", output::json_format}, {"fits", forecast.misfits() == 0}};
    for (const char* list : {"domains", "pools", "cpu_shortages"}) {
        json[list] = Json::array();
    }
    for (const Member& member : forecast.members) {
        json["domains"].push_back(member_json(member));
    }
    for (const plan::PoolBalance& each : forecast.pools) {
        json["pools"].push_back({{"node", each.pool.node},
                                 {"page_size", each.pool.page_size},
                                 {"total", each.total},
                                 {"free", each.available},
                                 {"wanted", each.wanted},
                                 {"short", each.missing},
                                 {"total_for_all", each.total + each.missing}});
    }
    for (const plan::CpuShortage& each : forecast.cpu_shortages) {
        json["cpu_shortages"].push_back(
            {{"nodes", each.nodes.ids()}, {"cpus", each.cpus.ids()}, {"short", each.missing}});
    }
    json["boot_parameters"] = forecast.excess.empty() ? plan::boot_parameters(forecast.pools) : "";
    return output::json_text(std::move(json));
}

} // namespace ctl
