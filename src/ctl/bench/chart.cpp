#include "ctl/bench/chart.hpp"

#include "output/text.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace bench {
namespace {

double scale_of(const Chart::Panel& panel) {
    double largest = 1e-9;
    for (const auto& bar : panel.bars) {
        largest = std::max(largest, quantile(bar.samples, 0.75));
    }
    return largest;
}

std::string figure(double value) {
    return value >= 100 ? fmt::format("{:.0f}", value) : fmt::format("{:.1f}", value);
}

std::string svg_text(double x, int y, std::string_view attributes, std::string_view text) {
    std::string escaped;
    for (const char letter : output::printable(text)) {
        const bool is_markup = letter == '<' || letter == '>' || letter == '&';
        escaped +=
            is_markup ? fmt::format("&#{};", static_cast<int>(letter)) : std::string(1, letter);
    }
    return fmt::format("<text x=\"{:.1f}\" y=\"{}\" {}>{}</text>\n", x, y, attributes, escaped);
}

std::string svg_bar(const Chart::Bar& bar, const Chart::Panel& panel, int y) {
    constexpr double left = 170;
    constexpr double width = 340;
    const auto x_of = [&](double fraction) {
        return left + width * quantile(bar.samples, fraction) / scale_of(panel);
    };
    return svg_text(left - 10, y + 15, "text-anchor=\"end\"", bar.label) +
           fmt::format(
               "<rect x=\"{}\" y=\"{}\" width=\"{:.1f}\" height=\"20\" rx=\"2\" fill=\"{}\"/>\n",
               left, y, std::max(x_of(0.5) - left, 1.0), bar.highlighted ? "#2f81d6" : "#aab2bc") +
           fmt::format("<path d=\"M{0:.1f} {2}v8m0 -4H{1:.1f}m0 -4v8\" stroke=\"#1f2328\" "
                       "fill=\"none\"/>\n",
                       x_of(0.25), x_of(0.75), y + 6) +
           svg_text(x_of(0.75) + 8, y + 15, "",
                    figure(median(bar.samples)) + " " + panel.unit +
                        (bar.note.empty() ? "" : ", " + bar.note));
}

} // namespace

std::string chart_text(const Chart& chart) {
    std::string text = chart.title + "\n";
    for (const auto& panel : chart.panels) {
        std::vector<output::Row> rows;
        for (const auto& bar : panel.bars) {
            rows.push_back({bar.label,
                            output::format_bar(median(bar.samples) / scale_of(panel), 24),
                            fmt::format("{:>6} {}", figure(median(bar.samples)), panel.unit),
                            fmt::format("({} to {})", figure(quantile(bar.samples, 0.25)),
                                        figure(quantile(bar.samples, 0.75))),
                            bar.note});
        }
        text +=
            "\n" + panel.heading + ": median (middle half)\n" + output::format_table(rows, "  ");
    }
    return text;
}

std::string chart_svg(const Chart& chart) {
    std::string body = svg_text(16, 26, "font-weight=\"bold\"", chart.title);
    int y = 30;
    for (const auto& panel : chart.panels) {
        body += svg_text(16, y + 20, "fill=\"#59636e\"",
                         panel.heading + ": median, and the middle half of the runs");
        y += 34;
        for (const auto& bar : panel.bars) {
            body += svg_bar(bar, panel, y);
            y += 28;
        }
    }
    return fmt::format("<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"820\" height=\"{0}\" "
                       "viewBox=\"0 0 820 {0}\" "
                       "font-family=\"sans-serif\" font-size=\"13\" fill=\"#1f2328\">\n"
                       "<rect width=\"820\" height=\"{0}\" fill=\"#fff\"/>\n{1}</svg>\n",
                       y + 8, body);
}

} // namespace bench
