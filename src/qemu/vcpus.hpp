#pragma once

#include "qemu/machine.hpp"

namespace qemu {

inline constexpr std::uint64_t vcpu_limit = 16384;

struct Vcpu {
    int index = 0;
    int guest_node = 0;
    int guest_core = 0; ///< equal for SMT siblings

    bool operator==(const Vcpu&) const = default;
};

struct Processors {
    std::vector<Vcpu> at_start;
    int most = 1; ///< with those that can be hot-plugged
    int threads_per_core = 1;
};

/// A prediction, by the rules of its machine. Only the running QEMU knows for sure.
[[nodiscard]] Processors predict_processors(const CommandLine& line, const Machine& machine);

/// The `-numa node` entries with their node ids.
[[nodiscard]] std::vector<std::pair<int, const Entry*>> numa_nodes(const CommandLine& line);

} // namespace qemu
