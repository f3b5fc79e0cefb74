#pragma once

#include "plan/model/plan.hpp"

#include <sys/types.h>

namespace companion {

/// Finds where a traced QEMU maps the backends that are filled in place.
class RamBlocks {
public:
    explicit RamBlocks(const plan::Plan& plan);

    /// True while `note_system_call` must see every call of QEMU's main thread.
    [[nodiscard]] bool needs_system_calls() const { return needs_order_ && !is_complete(); }
    void note_system_call(pid_t qemu);
    /// Looks at a stopped QEMU, and returns true if it has mapped them all.
    [[nodiscard]] bool look(pid_t qemu);

    /// For the plan's backends, up to the last one that is filled in place.
    [[nodiscard]] const std::vector<std::uint64_t>& addresses() const { return addresses_; }

private:
    [[nodiscard]] bool is_complete() const { return addresses_.size() == sizes_.size(); }

    std::vector<std::uint64_t> sizes_; ///< in whole ordinary pages, as QEMU maps them
    bool needs_order_ = false;
    std::vector<std::uint64_t> addresses_;
};

} // namespace companion
