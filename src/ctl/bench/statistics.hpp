#pragma once

#include <vector>

namespace bench {

using Samples = std::vector<double>;

/// The value that `fraction` of the samples lie below, interpolated; 0 without samples.
[[nodiscard]] double quantile(Samples samples, double fraction);
[[nodiscard]] inline double median(const Samples& samples) {
    return quantile(samples, 0.5);
}

/// True if one of two cases, measured in the same rounds, wins too often for chance: a two-sided
/// sign test at 10%; or if it is clearly twice as quick. Fewer than five rounds never suffice.
[[nodiscard]] bool differ(const Samples& left, const Samples& right);

} // namespace bench
