#pragma once

#include <chrono>
#include <cstdint>

namespace prealloc {

/// A deadline that moves on with the work. Only a new high counts, so a figure that a neighbour
/// drives up and down cannot keep a wait going.
class ProgressDeadline {
public:
    explicit ProgressDeadline(std::chrono::milliseconds patience) : patience_(patience) {}

    /// True once `done` has reached no new high for the patience.
    [[nodiscard]] bool has_passed(std::uint64_t done) {
        const auto now = std::chrono::steady_clock::now();
        if (done > most_) {
            most_ = done;
            advanced_ = now;
        }
        return now - advanced_ > patience_;
    }

private:
    std::chrono::milliseconds patience_;
    std::chrono::steady_clock::time_point advanced_ = std::chrono::steady_clock::now();
    std::uint64_t most_ = 0;
};

} // namespace prealloc
