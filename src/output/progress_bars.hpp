#pragma once

#include "prealloc/fill.hpp"

#include <chrono>

namespace output {

/// A bar per node on standard error, if that is a terminal and the fill passes half a second.
class ProgressBars {
public:
    void show(const prealloc::FillProgress& progress);
    /// Takes the bars off the screen.
    void clear();

private:
    struct Sample {
        std::chrono::steady_clock::time_point time;
        prealloc::FillProgress progress;
    };

    std::optional<Sample> first_;
    std::size_t lines_ = 0;
    std::chrono::steady_clock::time_point drawn_;
};

} // namespace output
