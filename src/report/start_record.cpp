#include "report/start_record.hpp"

#include "output/text.hpp"
#include "prealloc/system/text.hpp"

#include <algorithm>
#include <array>
#include <ctime>

#include <fmt/core.h>
#include <fmt/format.h>

namespace report {
namespace {

constexpr std::array<std::string_view, 5> kind_names{"cold", "warm", "background", "unchanged",
                                                     "refused"};

/// The fields that go into the journal as they are, and come back so.
constexpr std::array text_fields{std::pair{"GUEST", &StartRecord::guest},
                                 std::pair{"REASON", &StartRecord::reason},
                                 std::pair{"FINGERPRINT", &StartRecord::fingerprint}};
constexpr std::array number_fields{std::pair{"WARM_BYTES", &StartRecord::warm_bytes},
                                   std::pair{"USEC", &StartRecord::microseconds},
                                   std::pair{"UPTIME_USEC", &StartRecord::uptime},
                                   std::pair{"BEGAN_USEC", &StartRecord::began}};

std::string own_field(std::string_view name) {
    return fmt::format("QEMU_PREALLOC_{}", name);
}

/// The journal keeps no order among values of one field, so each warning has its own.
std::string warning_field(std::size_t index) {
    return own_field(fmt::format("WARNING_{}", index + 1));
}

} // namespace

std::string_view kind_name(StartKind kind) {
    return kind_names.at(static_cast<std::size_t>(kind));
}

std::string start_summary(const StartRecord& start, const std::string& if_untimed) {
    const std::string ready =
        start.ready_microseconds
            ? fmt::format("ready after {:.3f} s", seconds_of(*start.ready_microseconds))
            : if_untimed;
    return fmt::format("{} start{}, {}{:.3f} s in the launcher{}", kind_name(start.kind),
                       start.is_fallback ? " (fallback)" : "", ready.empty() ? "" : ready + ", ",
                       seconds_of(start.microseconds),
                       start.reason.empty() ? "" : ": " + output::printable(start.reason));
}

JournalFields fields_of(const StartRecord& record) {
    std::vector<std::string> phases;
    phases.reserve(record.phases.size());
    for (const auto& [phase, microseconds] : record.phases) {
        phases.push_back(fmt::format("{}={}", phase, microseconds));
    }
    JournalFields fields{{"MESSAGE_ID", std::string(start_message_id)},
                         {own_field("KIND"), std::string(kind_name(record.kind))},
                         {own_field("FALLBACK"), record.is_fallback ? "1" : "0"},
                         {own_field("BYTES"), record.bytes ? std::to_string(*record.bytes) : ""},
                         {own_field("PHASES_USEC"), prealloc::join(phases, " ")},
                         {own_field("PID"), std::to_string(record.launcher_pid)}};
    for (const auto& [name, member] : text_fields) {
        fields[own_field(name)] = record.*member;
    }
    for (const auto& [name, member] : number_fields) {
        fields[own_field(name)] = std::to_string(record.*member);
    }
    if (record.ready_microseconds) {
        fields["MESSAGE_ID"] = ready_message_id;
        fields[own_field("READY_USEC")] = std::to_string(*record.ready_microseconds);
    }
    const std::size_t warnings = record.warnings.size();
    for (std::size_t index = 0; index < std::min(warnings, most_recorded_warnings); ++index) {
        const bool stands_for_the_rest =
            index + 1 == most_recorded_warnings && index + 1 < warnings;
        fields[warning_field(index)] = stands_for_the_rest
                                           ? fmt::format("and {} more warnings", warnings - index)
                                           : record.warnings[index];
    }
    return fields;
}

std::optional<StartRecord> record_from(const JournalFields& fields) {
    const auto text = [&](const std::string& name) {
        const auto found = fields.find(name);
        return found == fields.end() ? std::string() : found->second;
    };
    const auto number = [&](const std::string& name) { return prealloc::parse_number(text(name)); };
    const auto* kind = std::find(kind_names.begin(), kind_names.end(), text(own_field("KIND")));
    const auto uid = number("_UID");
    if (kind == kind_names.end() || !number(own_field("USEC")) || !uid) {
        return std::nullopt;
    }
    StartRecord record;
    for (const auto& [name, member] : text_fields) {
        record.*member = text(own_field(name));
    }
    for (const auto& [name, member] : number_fields) {
        record.*member = number(own_field(name)).value_or(0);
    }
    record.kind = static_cast<StartKind>(kind - kind_names.begin());
    record.is_fallback = text(own_field("FALLBACK")) == "1";
    record.bytes = number(own_field("BYTES"));
    record.ready_microseconds = number(own_field("READY_USEC"));
    const std::string phases = text(own_field("PHASES_USEC"));
    for (const auto phase : prealloc::split(phases, " ")) {
        const auto parts = prealloc::split(phase, "=");
        const auto spent = parts.size() == 2 ? prealloc::parse_number(parts[1]) : std::nullopt;
        if (spent &&
            parts[0].find_first_not_of("abcdefghijklmnopqrstuvwxyz-") == std::string::npos) {
            record.phases.emplace_back(parts[0], *spent);
        }
    }
    for (std::size_t index = 0; fields.contains(warning_field(index)); ++index) {
        record.warnings.push_back(text(warning_field(index)));
    }
    record.launcher_pid = static_cast<int>(number(own_field("PID")).value_or(0));
    record.time = number("__REALTIME_TIMESTAMP").value_or(0);
    record.uid = static_cast<std::uint32_t>(*uid);
    record.pid = static_cast<int>(number("_PID").value_or(0));
    return record;
}

std::string guest_match(const std::string& guest) {
    return own_field("GUEST=") + guest.substr(0, longest_field);
}

std::string launcher_match(int pid) {
    return own_field("PID=") + std::to_string(pid);
}

std::string fingerprint_match(const std::vector<std::string>& argv) {
    return own_field("FINGERPRINT=") + fingerprint_of(argv);
}

std::string fingerprint_of(const std::vector<std::string>& argv) {
    // FNV-1a, since another build must get the same value, which std::hash does not promise.
    std::uint64_t hash = 0xcbf29ce484222325;
    for (const auto& word : argv) {
        for (const char letter : std::string_view(word.c_str(), word.size() + 1)) {
            hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3;
        }
    }
    return fmt::format("{:016x}", hash);
}

std::uint64_t uptime_now() {
    timespec now{};
    ::clock_gettime(CLOCK_BOOTTIME, &now);
    return static_cast<std::uint64_t>(now.tv_sec) * 1000000 +
           static_cast<std::uint64_t>(now.tv_nsec) / 1000;
}

} // namespace report
