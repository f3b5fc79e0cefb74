#include "report/plan_json.hpp"

#include "report/json_parts.hpp"

#include <fmt/format.h>

namespace report {
namespace {

using output::Json;

Json backend_json(const plan::Plan& plan, const plan::BackendPlan& item) {
    Json shares = Json::array();
    for (const auto& [node, pages] : item.planned_pages(plan.base_page_size)) {
        const prealloc::Crew& crew = plan.crews.at(node);
        shares.push_back({{"node", node},
                          {"pages", pages},
                          {"cpus", crew.cpus.ids()},
                          {"workers", crew.workers}});
    }
    const qemu::Backend& backend = item.backend;
    return {{"id", backend.id},
            {"size", backend.size},
            {"page_size", plan.page_size_of(item)},
            {"host_nodes", backend.policy.nodes.ids()},
            {"policy", prealloc::policy_name(backend.policy.mode)},
            {"prealloc", backend.prealloc.value_or(false)},
            {"share", backend.share},
            {"bound_nodes", item.binding.nodes.ids()},
            {"present_pages", item.present_pages},
            {"action", plan::action_name(item.action)},
            {"method",
             item.action == plan::Action::fill ? Json(plan::method_name(item.method)) : Json()},
            {"reason", item.reason},
            {"from_service", item.supplied},
            {"background", item.in_background},
            {"shares", shares}};
}

/// All but the vCPUs, whose list is left empty.
Json to_json(const plan::Plan& plan) {
    Json json{{"format", output::json_format}};
    for (const char* list : {"backends", "vcpus", "growth", "files"}) {
        json[list] = Json::array();
    }
    for (const auto& item : plan.backends) {
        json["backends"].push_back(backend_json(plan, item));
    }
    json["growth"] = pages_json(plan.growth);
    for (const auto& file : plan.files) {
        json["files"].push_back({{"fd", file.fd}, {"text", file.text}});
    }
    json["devices"] = devices_json(plan.devices);
    json["argv"] = plan.argv;
    json["warnings"] = plan::lines_of(plan.warnings);
    json["problems"] = plan::lines_of(plan.problems);
    return json;
}

/// Writes `json` with the plan's vCPUs in their place, a line each. Thousands of vCPUs that may
/// each run on thousands of CPUs would take a gigabyte as a tree, and most have the same list.
void write_with_vcpus(Json json, const plan::Plan& plan, const TextSink& write) {
    constexpr std::string_view opening = "\n  \"vcpus\": [";
    constexpr std::size_t block_size = 1 << 16;
    const std::string text = output::json_text(std::move(json));
    const auto place = text.find(opening) + opening.size();
    std::string block = text.substr(0, place);
    const prealloc::IdSet* listed = nullptr;
    std::string list;
    for (const auto& [index, cpus] : plan.pins.vcpus) {
        if (listed == nullptr || *listed != cpus) {
            list = fmt::format("{}", fmt::join(cpus, ", "));
        }
        block += fmt::format("{}\n    {{\"index\": {}, \"cpus\": [{}]}}",
                             listed == nullptr ? "" : ",", index, list);
        listed = &cpus;
        if (block.size() >= block_size) {
            write(block);
            block.clear();
        }
    }
    write(block + (listed == nullptr ? "" : "\n  ") + text.substr(place));
}

} // namespace

void write_plan_json(const plan::Plan& plan, const TextSink& write) {
    write_with_vcpus(to_json(plan), plan, write);
}

std::string report_json(const Outcome& outcome) {
    Json json = to_json(outcome.plan);
    json["timings_ms"] = Json::object();
    for (const auto& [phase, milliseconds] : outcome.phases.all()) {
        json["timings_ms"][phase] = milliseconds;
    }
    json["ready_ms"] = milliseconds_or_null(outcome.ready_microseconds);
    json["transparent_huge_pages"] = Json::array();
    for (const auto& item : outcome.plan.backends) {
        const auto huge = outcome.transparent_huge_bytes.find(item.backend.id);
        if (huge != outcome.transparent_huge_bytes.end()) {
            json["transparent_huge_pages"].push_back(
                {{"id", huge->first},
                 {"transparent_huge_bytes", huge->second},
                 {"share",
                  static_cast<double>(huge->second) / static_cast<double>(item.backend.size)}});
        }
    }
    json["warm_bytes"] = outcome.warm_bytes.value_or(0);
    json["background_fill"] = Json();
    if (const auto& fill = outcome.background) {
        json["background_fill"] = {{"state", fill->state}, {"note", fill->note}};
        if (fill->state != "filling") {
            json["background_fill"]["ms"] = fill->milliseconds;
        }
    }

    json["placement"] = Json::array();
    for (const auto& [id, found] : outcome.placement) {
        for (const auto& [node, pages] : found) {
            const Json where = node == prealloc::unknown_node ? Json() : Json(node);
            json["placement"].push_back({{"id", id}, {"node", where}, {"pages", pages}});
        }
    }
    std::string text;
    write_with_vcpus(std::move(json), outcome.plan, [&](std::string_view part) { text += part; });
    return text;
}

} // namespace report
