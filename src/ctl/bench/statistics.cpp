#include "ctl/bench/statistics.hpp"

#include <algorithm>
#include <cmath>

namespace bench {

double quantile(Samples samples, double fraction) {
    if (samples.empty()) {
        return 0;
    }
    std::sort(samples.begin(), samples.end());
    const double place = fraction * static_cast<double>(samples.size() - 1);
    const auto below = static_cast<std::size_t>(place);
    return std::lerp(samples[below], samples[std::min(below + 1, samples.size() - 1)],
                     place - std::floor(place));
}

bool differ(const Samples& left, const Samples& right) {
    constexpr double significance = 0.1;
    int wins = 0;
    int losses = 0;
    for (std::size_t round = 0; round < std::min(left.size(), right.size()); ++round) {
        wins += left[round] < right[round] ? 1 : 0;
        losses += left[round] > right[round] ? 1 : 0;
    }
    const int rounds = wins + losses;
    double chance = 0;
    double term = std::pow(0.5, rounds);
    for (int upsets = 0; upsets <= std::min(wins, losses); ++upsets) {
        chance += 2 * term;
        term *= static_cast<double>(rounds - upsets) / (upsets + 1);
    }
    // A gap that is far larger than the noise counts, even if one round went the other way.
    const bool far_apart = quantile(left, 0.25) > 2 * quantile(right, 0.75) ||
                           quantile(right, 0.25) > 2 * quantile(left, 0.75);
    return chance < significance || (rounds >= 5 && far_apart);
}

} // namespace bench
