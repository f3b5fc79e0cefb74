#include "ctl/history/report.hpp"
#include "ctl/status/view.hpp"
#include "report/json_parts.hpp"

#include <cmath>

namespace status {
namespace {

using output::Json;
using report::list_json;
using report::pages_json;

Json fill_json(const report::FillRecord& fill) {
    return {{"state", fill.state},
            {"note", fill.note},
            {"filled_bytes", fill.filled_bytes},
            {"total_bytes", fill.total_bytes},
            {"planned", pages_json(fill.planned)},
            {"placement", pages_json(fill.found)}};
}

Json memory_json(const RunningGuest& guest) {
    if (!guest.pages) {
        return {};
    }
    Json list = pages_json(*guest.pages);
    for (Json& entry : list) {
        entry["transparent_huge_bytes"] =
            guest.transparent_bytes_in({entry["page_size"], entry["node"]}).value_or(0);
    }
    return list;
}

Json guest_json(const RunningGuest& guest) {
    Json vcpus = Json::array();
    for (const auto& vcpu : guest.vcpus) {
        vcpus.push_back(
            {{"index", vcpu.index},
             {"thread", vcpu.thread},
             {"cpus", vcpu.cpus.ids()},
             {"steal_percent",
              vcpu.steal_percent ? Json(std::round(*vcpu.steal_percent * 10) / 10) : Json()}});
    }

    return {
        {"pid", guest.pid},
        {"name", guest.name},
        {"wrapped", report::or_null(guest.is_wrapped)},
        {"start", guest.start ? history::start_json(*guest.start) : Json()},
        {"vcpus", vcpus},
        {"vcpus_inferred", guest.vcpus_inferred},
        {"memory", memory_json(guest)},
        {"devices", report::devices_json(guest.devices)},
        {"background_fill", guest.background_fill ? fill_json(*guest.background_fill) : Json()}};
}

Json node_json(const StatusView& view, int id, const prealloc::Node& node) {
    Json pools = Json::array();
    for (const auto& [page_size, pool] : view.host.pools) {
        const prealloc::NodePool pages = pool.on(id);
        pools.push_back({{"page_size", page_size},
                         {"total", pages.total},
                         {"free", pages.free},
                         {"surplus", pages.surplus}});
    }
    return {{"node", id},
            {"cpus", node.cpus.ids()},
            {"isolated_cpus", (node.cpus & view.host.isolated_cpus).ids()},
            {"dedicated_cpus", (node.cpus & view.dedicated_cpus).ids()},
            {"pools", pools}};
}

Json stock_json(const warm::StockEntry& entry) {
    Json shares = Json::array();
    for (const auto& [node, pages] : entry.pages) {
        shares.push_back({{"node", node}, {"pages", pages}});
    }
    return {{"guest", entry.guest}, {"size", entry.size}, {"page_size", entry.page_size},
            {"state", entry.state}, {"kept", entry.kept}, {"shares", shares}};
}

Json finding_json(const Finding& finding) {
    return {{"kind", finding.kind}, {"pids", finding.pids.ids()}, {"message", finding.message}};
}

} // namespace

std::string status_json(const StatusView& view) {
    const auto with_view = [&](const auto& node) {
        return node_json(view, node.first, node.second);
    };
    return output::json_text({{"format", output::json_format},
                              {"guests", list_json(view.guests, guest_json)},
                              {"nodes", list_json(view.host.nodes, with_view)},
                              {"stock", list_json(view.stock, stock_json)},
                              {"findings", list_json(view.findings, finding_json)}});
}

} // namespace status
