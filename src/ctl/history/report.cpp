#include "ctl/history/report.hpp"

#include "output/text.hpp"
#include "prealloc/system/sizes.hpp"
#include "prealloc/system/text.hpp"
#include "report/json_parts.hpp"

#include <array>
#include <ctime>

#include <fmt/core.h>
#include <fmt/format.h>

namespace history {
namespace {

using output::Json;
using output::printable;

using report::seconds_of;

std::string clock_text(std::uint64_t microseconds, bool is_utc) {
    const auto seconds = static_cast<std::time_t>(microseconds / 1000000);
    std::tm parts{};
    (is_utc ? ::gmtime_r : ::localtime_r)(&seconds, &parts);
    std::array<char, 40> text{};
    return {text.data(),
            std::strftime(text.data(), text.size(), is_utc ? "%FT%TZ" : "%F %T", &parts)};
}

std::string ready_text(const report::StartRecord& start) {
    if (start.ready_microseconds) {
        return fmt::format("{:.3f}", seconds_of(*start.ready_microseconds));
    }
    return start.kind == report::StartKind::refused ? "-" : "not timed";
}

output::Row start_row(const report::StartRecord& start) {
    std::vector<std::string> phases;
    phases.reserve(start.phases.size());
    for (const auto& [phase, microseconds] : start.phases) {
        phases.push_back(fmt::format("{} {:.3f}", phase, seconds_of(microseconds)));
    }
    return {clock_text(start.time, false),
            start.guest.empty() ? "-" : start.guest,
            user_name(start.uid),
            start.bytes ? prealloc::format_size(*start.bytes) : "?",
            std::string(report::kind_name(start.kind)) + (start.is_fallback ? " (fallback)" : ""),
            ready_text(start),
            fmt::format("{:.3f}", seconds_of(start.microseconds)),
            prealloc::join(phases, ", ")};
}

} // namespace

Json start_json(const report::StartRecord& start) {
    Json phases = Json::object();
    for (const auto& [phase, microseconds] : start.phases) {
        phases[phase] = seconds_of(microseconds);
    }
    return {{"time", clock_text(start.time, true)},
            {"guest", start.guest},
            {"user", user_name(start.uid)},
            {"uid", start.uid},
            {"pid", start.launcher_pid},
            {"size", report::or_null(start.bytes)},
            {"warm_bytes", start.warm_bytes},
            {"kind", report::kind_name(start.kind)},
            {"fallback", start.is_fallback},
            {"reason", start.reason},
            {"seconds", seconds_of(start.microseconds)},
            {"ready_ms", report::milliseconds_or_null(start.ready_microseconds)},
            {"phase_seconds", phases},
            {"warnings", start.warnings}};
}

std::string history_text(const Starts& starts) {
    std::vector<output::Row> rows{
        {"TIME", "GUEST", "USER", "SIZE", "START", "READY", "IN LAUNCHER", "PHASES"}};
    for (const auto& start : starts) {
        rows.push_back(start_row(start));
    }
    const std::string table = output::format_table(rows);
    const auto lines = prealloc::split(table, "\n");
    std::string text = fmt::format("{}\n", lines[0]);
    for (std::size_t index = 0; index < starts.size(); ++index) {
        const report::StartRecord& start = starts[index];
        text += fmt::format("{}\n", lines[index + 1]);
        text += start.reason.empty() ? "" : "    why: " + printable(start.reason) + "\n";
        if (start.kind != report::StartKind::warm && start.warm_bytes > 0) {
            text += "    " + prealloc::format_size(start.warm_bytes) + " of it was warm\n";
        }
        for (const auto& warning : start.warnings) {
            text += "    warning: " + printable(warning) + "\n";
        }
    }
    return text;
}

std::string history_json(const Starts& starts, bool is_complete) {
    return output::json_text({{"format", output::json_format},
                              {"complete", is_complete},
                              {"starts", report::list_json(starts, start_json)}});
}

} // namespace history
