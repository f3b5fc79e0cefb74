#pragma once

#include "service/connection.hpp"
#include "service/keep_warm.hpp"
#include "service/stager.hpp"

namespace service {

/// The parts of the service that a session works with.
struct Parts {
    const config::ServiceSettings& settings;
    Stock& stock;
    Stager& stager;
    KeepWarm& keep_warm;
};

/// Answers one client: a request, or a lease and the requests that are made under it. Every
/// failure goes to the client.
Task<> run_session(Connection& client, Parts parts);

} // namespace service
