#include "ctl/bench/kernels.hpp"

#include "prealloc/system/affinity.hpp"
#include "prealloc/system/error.hpp"

#include <algorithm>
#include <bit>
#include <chrono>
#include <future>

namespace bench {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

/// Runs `work(position)` on each CPU at once, and returns how long they took together.
template <typename Work>
Seconds on_each(const prealloc::IdSet& cpus, const Work& work) {
    const auto start = Clock::now();
    std::vector<std::future<void>> workers;
    for (const int cpu : cpus) {
        workers.push_back(std::async(std::launch::async, [&, cpu, position = workers.size()] {
            prealloc::set_affinity(0, {cpu});
            work(position);
        }));
    }
    for (auto& worker : workers) {
        worker.get();
    }
    return Clock::now() - start;
}

void triad(double* __restrict a, const double* __restrict b, const double* __restrict c,
           std::size_t count) {
    constexpr std::size_t lanes = 8; // a fixed inner loop, which compilers vectorise at -O2
    for (std::size_t at = 0; at + lanes <= count; at += lanes) {
        for (std::size_t lane = 0; lane < lanes; ++lane) {
            a[at + lane] = b[at + lane] + 3 * c[at + lane];
        }
    }
}

} // namespace

double triad_gb_per_second(char* memory, std::uint64_t size, const prealloc::IdSet& cpus) {
    constexpr int passes = 4;
    const std::size_t count = size / sizeof(double) / 3 / cpus.size() / 8 * 8;
    const auto arrays = [&](std::size_t position) {
        return reinterpret_cast<double*>(memory) + 3 * count * position;
    };
    on_each(cpus, [&](std::size_t position) { std::fill_n(arrays(position), 3 * count, 1.0); });
    const Seconds took = on_each(cpus, [&](std::size_t position) {
        double* a = arrays(position);
        double* b = a + count;
        for (int pass = 0; pass < passes; ++pass) {
            triad(a, b, arrays(position) + 2 * count, count);
            std::swap(a, b);
        }
    });
    if (arrays(0)[count] != 1.0 + 3 * passes) {
        throw prealloc::Error("the triad gave a wrong sum");
    }
    return static_cast<double>(passes * 3 * sizeof(double) * count * cpus.size()) / 1e9 /
           took.count();
}

double latency_nanoseconds(char* memory, std::uint64_t size, int cpu) {
    constexpr std::uint64_t words_per_line = 8;
    constexpr std::uint64_t loads = 1 << 20;
    auto* words = reinterpret_cast<volatile std::uint64_t*>(memory);
    const std::uint64_t lines = std::bit_floor(size / sizeof(std::uint64_t) / words_per_line);
    // This generator visits every line once before it repeats, in no order that a prefetcher finds.
    on_each({cpu}, [&](std::size_t /*position*/) {
        for (std::uint64_t line = 0; line < lines; ++line) {
            words[line * words_per_line] =
                (line * 6364136223846793005U + 1442695040888963407U) & (lines - 1);
        }
    });
    const Seconds took = on_each({cpu}, [&](std::size_t /*position*/) {
        for (std::uint64_t line = 0, done = 0; done < loads; ++done) {
            line = words[line * words_per_line];
        }
    });
    return took.count() * 1e9 / loads;
}

} // namespace bench
