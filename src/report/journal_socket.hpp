#pragma once

#include "report/start_record.hpp"

// Writes to systemd's journal in its native protocol, so that the launcher loads no libsystemd.
namespace report {

/// If this is set, starts leave no record and `status` reads none.
inline constexpr const char* no_journal_variable = "QEMU_PREALLOC_NO_JOURNAL";

inline constexpr const char* journal_socket = "/run/systemd/journal/socket";

[[nodiscard]] bool is_journal_turned_off();
[[nodiscard]] bool has_journal_socket();

[[nodiscard]] std::string journal_datagram(const JournalFields& fields);

/// Never waits, and keeps no descriptor. What the journal cannot take at once is lost.
void send_to_journal(std::string_view datagram) noexcept;

} // namespace report
