#pragma once

#include "plan/model/plan.hpp"
#include "prealloc/system/error.hpp"

namespace survey {

/// A command line to start, and how.
struct Request {
    std::string program; ///< the file to execute
    qemu::Argv argv;
    plan::Settings settings;
    std::string why_disabled; ///< if set, QEMU is started unchanged
    std::string socket;       ///< the service's
};

/// No plan can be made, so QEMU gets its own line. The message says why.
class Unchanged : public prealloc::Error {
public:
    using Error::Error;
};

/// Throws `Unchanged` if there is no guest to work on.
[[nodiscard]] qemu::Guest guest_of(const Request& request);

/// The plan that gives QEMU its own line, for that reason.
[[nodiscard]] plan::Plan fallback_plan(const Request& request, const std::string& why);

} // namespace survey
