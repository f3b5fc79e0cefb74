#pragma once

#include "history/past_starts.hpp"
#include "service/protocol.hpp"
#include "status/findings.hpp"

namespace report {

/// The host at one moment.
struct StatusView {
    prealloc::Host host;
    prealloc::IdSet dedicated_cpus;
    std::vector<status::RunningGuest> guests;
    std::vector<service::StockEntry> stock;
    std::vector<status::Finding> findings;
    bool is_service_up = false;
    bool is_configuration_valid = false;
    /// For Prometheus alone; nothing if the journal cannot be read.
    std::optional<history::Starts> starts;
};

[[nodiscard]] std::string status_text(const StatusView& view);
[[nodiscard]] std::string status_json(const StatusView& view);
[[nodiscard]] std::string status_prometheus(const StatusView& view);

} // namespace report
