#pragma once

#include "ctl/bench/statistics.hpp"

#include <string>

namespace bench {

/// Bar charts, for a terminal or as a picture. A bar shows a median.
struct Chart {
    struct Bar {
        std::string label;
        Samples samples;
        std::string note = {};
        bool highlighted = false;
    };
    struct Panel {
        std::string heading;
        std::string unit;
        std::vector<Bar> bars = {};
    };

    std::string title;
    std::vector<Panel> panels = {};
};

[[nodiscard]] std::string chart_text(const Chart& chart);
[[nodiscard]] std::string chart_svg(const Chart& chart);

} // namespace bench
