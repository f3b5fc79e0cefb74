#pragma once

#include "ctl/history/past_starts.hpp"
#include "ctl/status/findings.hpp"
#include "warm/protocol.hpp"

namespace status {

/// The host at one moment.
struct StatusView {
    prealloc::Host host;
    prealloc::IdSet dedicated_cpus;
    std::vector<RunningGuest> guests;
    std::vector<warm::StockEntry> stock;
    std::vector<Finding> findings;
    bool is_service_up = false;
    bool is_configuration_valid = false;
    /// For Prometheus alone; nothing if the journal cannot be read.
    std::optional<history::Starts> starts;
};

[[nodiscard]] std::string status_text(const StatusView& view);
[[nodiscard]] std::string status_json(const StatusView& view);
[[nodiscard]] std::string status_prometheus(const StatusView& view);

} // namespace status
