#pragma once

#include "plan/model/plan.hpp"
#include "report/fill_record.hpp"

#include <chrono>
#include <stdexcept>

namespace report {

/// How long each phase of a launch took, in order of first appearance.
class Phases {
public:
    /// Books the time since the last call to `phase`.
    void end(const std::string& phase);
    [[nodiscard]] double milliseconds(const std::string& phase) const;
    [[nodiscard]] const std::vector<std::pair<std::string, double>>& all() const { return spent_; }

private:
    std::vector<std::pair<std::string, double>> spent_;
    std::chrono::steady_clock::time_point since_ = std::chrono::steady_clock::now();
};

/// What a launch did.
struct Outcome {
    plan::Plan plan;
    Phases phases;
    /// Where the kernel says each filled backend's pages are, by backend id.
    std::map<std::string, prealloc::PageCounts> placement = {};
    /// How much of each of those that is ordinary memory is in transparent huge pages.
    std::map<std::string, std::uint64_t> transparent_huge_bytes = {};
    /// What was zeroed beforehand, if the service supplied any file.
    std::optional<std::uint64_t> warm_bytes = {};
    std::optional<FillRecord> background = {};
    /// From the launch until QEMU's monitor answered.
    std::optional<std::uint64_t> ready_microseconds = {};
};

/// Adds a warning if the hugepages are not where the plan put them.
void note_misplacement(const plan::BackendPlan& item, const prealloc::PageCounts& found,
                       plan::Plan& plan);

} // namespace report
