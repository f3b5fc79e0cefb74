#pragma once

#include "plan/model/plan.hpp"

namespace plan {

[[nodiscard]] Plan make_plan(const Inputs& inputs);

/// What a plan may come to need. Some facts are costly, and are gathered only if it may.
struct Needs {
    std::set<prealloc::PoolId> pools;
    bool may_trace = false;
    bool may_fill_ordinary_ram = false;
    bool may_pin = false;
    bool may_change_the_line = false;
};
[[nodiscard]] Needs needs_of(const Inputs& inputs);

/// The plan that starts `argv` as it is.
[[nodiscard]] Plan unchanged_plan(const qemu::Argv& argv, const std::string& why);

} // namespace plan
