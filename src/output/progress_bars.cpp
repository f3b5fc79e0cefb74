#include "output/progress_bars.hpp"

#include "output/text.hpp"
#include "prealloc/system/pipes.hpp"
#include "prealloc/system/sizes.hpp"

#include <algorithm>

#include <fmt/core.h>
#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

namespace output {
namespace {

using namespace std::chrono_literals;

std::string time_left(double seconds) {
    const auto whole = static_cast<long>(std::min(seconds, 1e7)) + 1;
    return whole < 120 ? fmt::format("{} s left", whole)
                       : fmt::format("{} min left", (whole + 30) / 60);
}

std::string node_line(int node, const prealloc::NodeProgress& now, std::uint64_t done_at_first,
                      double seconds) {
    const auto done = static_cast<double>(now.done_bytes);
    const auto total = static_cast<double>(now.total_bytes);
    const double rate =
        static_cast<double>(prealloc::left_after(now.done_bytes, done_at_first)) / seconds;
    std::string line =
        fmt::format("node {:<3} {} {:3.0f}% of {}", node, format_bar(done / total, 24),
                    100 * done / total, prealloc::format_size(now.total_bytes));
    if (done < total && rate > 0) {
        line += fmt::format("  {:.1f} GiB/s  {}", rate / prealloc::GiB,
                            time_left((total - done) / rate));
    }
    return line;
}

} // namespace

void ProgressBars::show(const prealloc::FillProgress& progress) {
    const auto now = std::chrono::steady_clock::now();
    if (!first_) {
        first_ = {now, progress};
    }
    if (now - first_->time < 500ms || now - drawn_ < 100ms || ::isatty(STDERR_FILENO) == 0) {
        return;
    }
    // Lines that wrap or scroll off could not be drawn over.
    winsize window{};
    ::ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    const std::size_t columns = window.ws_col > 1 ? window.ws_col - 1 : 79;
    const std::size_t rows = window.ws_row > 1 ? window.ws_row - 1 : progress.size();

    const std::chrono::duration<double> elapsed = now - first_->time;
    std::string frame = lines_ > 0 ? fmt::format("\033[{}A", lines_) : "";
    lines_ = 0;
    for (const auto& [node, state] : progress) {
        if (lines_ < rows) {
            const auto line =
                node_line(node, state, first_->progress[node].done_bytes, elapsed.count());
            frame += "\r" + line.substr(0, columns) + "\033[K\n";
            ++lines_;
        }
    }
    drawn_ = now;
    prealloc::write_within(STDERR_FILENO, frame, {}); // a terminal may be stopped
}

void ProgressBars::clear() {
    if (lines_ > 0) {
        prealloc::write_within(STDERR_FILENO, fmt::format("\033[{}A\r\033[J", lines_), {});
    }
    *this = {};
}

} // namespace output
