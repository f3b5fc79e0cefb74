#include "ctl/bench/report.hpp"

#include "output/text.hpp"
#include "prealloc/system/sizes.hpp"
#include "prealloc/system/text.hpp"
#include "report/json_parts.hpp"

#include <algorithm>

#include <fmt/core.h>
#include <fmt/format.h>

namespace bench {
namespace {

using output::count_of;
using output::Json;
using prealloc::format_size;

/// A background fill is not done when QEMU answers, so its rate goes by the time until it is full.
double gib_per_second(std::uint64_t bytes, const StartCase& each) {
    const double milliseconds =
        median(each.until_full.empty() ? each.milliseconds : each.until_full);
    return static_cast<double>(bytes) / prealloc::GiB / milliseconds * 1000;
}

std::string page_sizes_of(const StandIn& guest) {
    std::vector<std::string> names;
    for (const auto& [page_size, bytes] : guest.bytes_by_page_size()) {
        names.push_back(page_size != 0 ? format_size(page_size) : "ordinary");
    }
    return prealloc::join(names, " and ");
}

Json case_json(const StartCase& each, std::uint64_t bytes, double tuned) {
    const Samples& times = each.milliseconds;
    Json json{{"name", each.name},
              {"setting", each.setting.empty() ? Json() : Json(each.setting)},
              {"median_ms", median(times)},
              {"spread_ms", quantile(times, 0.75) - quantile(times, 0.25)},
              {"samples_ms", times},
              {"ratio_to_tuned", median(times) / tuned},
              {"gib_per_s", each.fills ? gib_per_second(bytes, each) : 0},
              {"phases_ms", Json::object()},
              {"pages", report::pages_json(each.last_seen.pages.value_or(prealloc::PoolCounts{}))}};
    for (const auto& [phase, samples] : each.phases) {
        json["phases_ms"][phase] = median(samples);
    }
    if (!each.until_full.empty()) {
        json["until_full_ms"] = median(each.until_full);
    }

    if (!each.staging.empty()) {
        json["staging_ms"] = median(each.staging);
    }
    return json;
}

output::Row detail_row(const StartCase& each, const StandIn& guest) {
    std::vector<std::string> phases;
    for (const char* phase : {"plan", "lock", "grow", "handover", "map", "fill", "qemu"}) {
        if (each.phases.contains(phase)) {
            phases.push_back(fmt::format("{} {:.1f}", phase, median(each.phases.at(phase))));
        }
    }
    const auto places = each.fills ? each.last_seen.memory_lines() : std::vector<std::string>{};
    return {each.name,
            each.fills ? fmt::format("{:.1f}", gib_per_second(guest.bytes(), each)) : "-",
            prealloc::join(phases, ", "), places.empty() ? "-" : prealloc::join(places, "; ")};
}

/// The quickest of the starts that the guest can be given. A change must gain at least 5%.
const StartCase& best_of(const std::vector<StartCase>& cases) {
    return *std::ranges::min_element(cases, {}, [](const StartCase& each) {
        return std::pair(each.setting.empty(), each.projected_ms * (each.is_unchanged ? 0.95 : 1));
    });
}

std::string conclusion(const StandIn& guest, const std::vector<StartCase>& cases) {
    const bool is_projected = guest.whole_bytes() > guest.bytes();
    const StartCase& best = best_of(cases);
    std::string text =
        is_projected
            ? fmt::format(
                  "The guest is too large to run beside this host's load, so {} of its {} "
                  "were timed. A projection takes the time for memory to grow in step with it.\n",
                  format_size(guest.bytes()), format_size(guest.whole_bytes()))
            : "";
    text += fmt::format("Best start: {}, {}{:.2f} s", best.name,
                        is_projected ? "by projection " : "", best.projected_ms / 1000);
    if (const auto now = std::ranges::find_if(cases, &StartCase::is_unchanged);
        now != cases.end() && &*now != &best) {
        text += fmt::format(" against {:.2f} s {}", now->projected_ms / 1000,
                            now->name == "as-written" ? "as written" : "for " + now->name);
        text += differ(now->milliseconds, best.milliseconds) ? "" : ", which is too close to tell";
    }
    return text + ". Setting: " + output::printable(best.setting) + ".\n";
}

} // namespace

BenchReport start_report(const StandIn& guest, const std::vector<StartCase>& cases) {
    const auto is_tuned = [](const StartCase& each) { return each.name == "qemu-tuned"; };
    const double tuned = median(std::find_if(cases.begin(), cases.end(), is_tuned)->milliseconds);
    const auto runs = cases.front().milliseconds.size();
    BenchReport report;
    report.chart = {fmt::format("{} of {} pages in {}, {}; {}", format_size(guest.bytes()),
                                page_sizes_of(guest), count_of(guest.backend_count(), "backend"),
                                count_of(guest.vcpus(), "vCPU"), count_of(runs, "interleaved run")),
                    {{"From spawn to QEMU's first answer", "ms"}}};
    Json json{{"format", output::json_format},
              {"size", guest.bytes()},
              {"page_size", guest.bytes_by_page_size().rbegin()->first},
              {"runs", runs},
              {"cases", Json::array()},
              {"too_close", Json::array()}};
    std::vector<output::Row> rows{{"CASE", "GiB/s", "PHASES, IN MS", "PAGES"}};
    std::string remarks;
    for (auto each = cases.begin(); each != cases.end(); ++each) {
        std::string note = fmt::format("{:.2f} x tuned", median(each->milliseconds) / tuned);
        note += each->staging.empty()
                    ? ""
                    : fmt::format(", after {:.0f} ms of staging", median(each->staging));
        note += each->until_full.empty()
                    ? ""
                    : fmt::format(", full after {:.0f} ms", median(each->until_full));
        const bool is_projected = guest.whole_bytes() > guest.bytes();
        note += is_projected ? fmt::format(", projection {:.1f} s", each->projected_ms / 1000) : "";
        report.chart.panels[0].bars.push_back(
            {each->name, each->milliseconds, note, each->phases.contains("plan")});
        json["cases"].push_back(case_json(*each, guest.bytes(), tuned));
        if (is_projected) {
            json["cases"].back()["projected_ms"] = each->projected_ms;
        }
        rows.push_back(detail_row(*each, guest));
        for (auto other = cases.begin(); other != each; ++other) {
            if (!differ(other->milliseconds, each->milliseconds)) {
                json["too_close"].push_back(Json::array({other->name, each->name}));
                remarks += (remarks.empty() ? "" : "; ") + each->name + " from " + other->name;
            }
        }
    }
    if (!remarks.empty()) {
        remarks = "Too close, or this host too noisy, to tell " + remarks + ".\n";
    }
    if (runs < 5) {
        remarks = "With fewer than 5 runs, any host is too noisy to tell two cases apart.\n";
    }
    report.details =
        "\n" + output::format_table(rows, "  ") + "\n" + remarks + conclusion(guest, cases);
    json["projected_size"] =
        guest.whole_bytes() > guest.bytes() ? Json(guest.whole_bytes()) : Json();
    json["best"] = {{"name", best_of(cases).name}, {"setting", best_of(cases).setting}};
    report.json = output::json_text(json);
    return report;
}

BenchReport memory_report(const MemorySettings& settings, const MemoryResults& results) {
    BenchReport report;
    report.chart = {
        fmt::format("{} of {} pages on each node; {}", format_size(settings.size),
                    format_size(settings.page_size), count_of(settings.runs, "run")),
        {{"Zeroing, by one node's CPUs on another's memory", "GiB/s"},
         {"Triad", "GB/s"},
         {"Latency", "ns"},
         {fmt::format("Zeroing node {}, by workers", results.scaling.at(0).node), "GiB/s"}}};
    auto& panels = report.chart.panels;
    Json json{{"format", output::json_format},   {"size", settings.size},
              {"page_size", settings.page_size}, {"runs", settings.runs},
              {"pairs", Json::array()},          {"scaling", Json::array()}};
    for (const auto& pair : results.pairs) {
        const std::string label =
            fmt::format("node {} on node {}", pair.cpu_node, pair.memory_node);
        auto panel = panels.begin();
        for (const auto* samples : {&pair.zero_gib_s, &pair.triad_gb_s, &pair.latency_ns}) {
            (panel++)->bars.push_back({label, *samples, "", pair.cpu_node == pair.memory_node});
        }
        json["pairs"].push_back({{"cpu_node", pair.cpu_node},
                                 {"memory_node", pair.memory_node},
                                 {"zero_gib_per_s", median(pair.zero_gib_s)},
                                 {"triad_gb_per_s", median(pair.triad_gb_s)},
                                 {"latency_ns", median(pair.latency_ns)}});
    }
    for (const auto& point : results.scaling) {
        panels.back().bars.push_back(
            {count_of(point.workers, "worker"), point.zero_gib_s, "", true});
        json["scaling"].push_back({{"node", point.node},
                                   {"workers", point.workers},
                                   {"zero_gib_per_s", median(point.zero_gib_s)}});
    }
    report.json = output::json_text(json);
    return report;
}

} // namespace bench
