#pragma once

#include "report/start_record.hpp"

#include <memory>

struct sd_journal;

namespace history {

/// The entries of this host's journal that this user may read. Failures throw `prealloc::Error`.
class Journal {
public:
    enum class Part { system, all };

    /// An entry must satisfy one of the `matches` on each field that they name.
    Journal(Part part, const std::vector<std::string>& matches);

    /// In microseconds since 1970; 0 without an entry.
    [[nodiscard]] std::uint64_t oldest_time();
    /// The newest entry, and with each further call the one before.
    [[nodiscard]] std::optional<report::JournalFields> previous();

private:
    [[nodiscard]] std::uint64_t time() const;

    std::unique_ptr<sd_journal, void (*)(sd_journal*)> journal_;
};

/// The match for the entries since the host booted.
[[nodiscard]] std::string this_boot();

} // namespace history
