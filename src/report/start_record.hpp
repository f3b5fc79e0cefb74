#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace report {

enum class StartKind { cold, warm, background, unchanged, refused };

[[nodiscard]] std::string_view kind_name(StartKind kind);

/// What one start leaves in the journal.
struct StartRecord {
    std::string guest; ///< empty without `-name`
    StartKind kind = StartKind::unchanged;
    bool is_fallback = false; ///< the launcher had work to do, and could not do it
    std::string reason;       ///< for a refusal, a fallback or an unchanged start
    std::optional<std::uint64_t> bytes;
    std::uint64_t warm_bytes = 0;
    /// Until QEMU was released, with its memory ready.
    std::uint64_t microseconds = 0;
    std::optional<std::uint64_t> ready_microseconds; ///< until QEMU's monitor answered
    std::vector<std::pair<std::string, std::uint64_t>> phases;
    std::vector<std::string> warnings;
    std::string fingerprint;  ///< of the command line that QEMU got
    std::uint64_t uptime = 0; ///< the host's, in microseconds, at that release
    std::uint64_t began = 0;  ///< the host's uptime as the start began
    int launcher_pid = 0;     ///< not `pid` if a helper sent the record

    // The journal adds these, so the sender cannot choose them.
    std::uint64_t time = 0; ///< microseconds since 1970
    std::uint32_t uid = 0;
    int pid = 0;
};

using JournalFields = std::map<std::string, std::string>;

/// The `MESSAGE_ID` of a start's record, which is sent before QEMU may hang or be killed.
inline constexpr std::string_view start_message_id = "7c1d4be0a6f24f0c9a35e8d27b90c641";
/// That of the same record with its time, once QEMU has answered.
inline constexpr std::string_view ready_message_id = "3f8a61d20c5b4e7fb19d47a6e0c2853b";

/// Longer text is cut, so that a record fits in one datagram and journalctl shows every field.
inline constexpr std::size_t longest_field = 2048;
inline constexpr std::size_t most_recorded_warnings = 16;

/// "cold start, ready after 2.900 s, 0.412 s in the launcher". It is safe to print.
[[nodiscard]] std::string start_summary(const StartRecord& start, const std::string& if_untimed);

[[nodiscard]] inline double seconds_of(std::uint64_t microseconds) {
    return static_cast<double>(microseconds) / 1e6;
}

[[nodiscard]] JournalFields fields_of(const StartRecord& record);
/// Nothing if the fields are not a whole record, as anyone can write to the journal.
[[nodiscard]] std::optional<StartRecord> record_from(const JournalFields& fields);

/// Matches for the journal.
[[nodiscard]] std::string guest_match(const std::string& guest);
[[nodiscard]] std::string launcher_match(int pid);
[[nodiscard]] std::string fingerprint_match(const std::vector<std::string>& argv);

[[nodiscard]] std::string fingerprint_of(const std::vector<std::string>& argv);

/// Microseconds on the clock that /proc gives a process's start in.
[[nodiscard]] std::uint64_t uptime_now();

} // namespace report
