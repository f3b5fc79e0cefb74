#pragma once

#include "service/connection.hpp"
#include "service/keep_warm.hpp"

namespace service {

/// Carries out a launch's order, and returns the last reply. By then the service has closed its
/// copy of every file.
Task<Reply> supply(Order order, Connection& client, Stock& stock, KeepWarm& keep_warm);

} // namespace service
