#pragma once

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
};

[[nodiscard]] std::string status_text(const StatusView& view);
[[nodiscard]] std::string status_json(const StatusView& view);
[[nodiscard]] std::string status_prometheus(const StatusView& view);

} // namespace report
