#include "prealloc/system/memory_policy.hpp"

#include <numaif.h>

#include <climits>

namespace prealloc {
namespace {

// Newer than some distributions' headers.
constexpr int mode_preferred_many = 5;
constexpr int mode_weighted_interleave = 6;
constexpr int flag_relative_nodes = 1 << 14;
constexpr int all_mode_flags = 7 << 13;

unsigned long mask_bits(const std::vector<unsigned long>& mask) {
    return mask.size() * sizeof(mask[0]) * CHAR_BIT;
}

Policy policy_of_mode(int mode) {
    switch (mode) {
    case MPOL_BIND:
        return Policy::bind;
    case MPOL_PREFERRED:
    case mode_preferred_many:
        return Policy::preferred;
    case MPOL_INTERLEAVE:
    case mode_weighted_interleave:
        return Policy::interleave;
    default:
        return Policy::none;
    }
}

} // namespace

std::string_view policy_name(Policy policy) {
    switch (policy) {
    case Policy::preferred:
        return "preferred";
    case Policy::bind:
        return "bind";
    case Policy::interleave:
        return "interleave";
    case Policy::none:
        break;
    }
    return "default";
}

MemoryPolicy inherited_policy(const IdSet& allowed_nodes) {
    std::vector<unsigned long> mask(64);
    int mode = MPOL_DEFAULT;
    if (::get_mempolicy(&mode, mask.data(), mask_bits(mask), nullptr, 0UL) != 0) {
        return {};
    }
    IdSet nodes = IdSet::from_mask(mask);
    if ((mode & flag_relative_nodes) != 0 && !allowed_nodes.empty()) {
        IdSet absolute;
        for (const int position : nodes) {
            absolute.insert(allowed_nodes.ids()[position % allowed_nodes.size()]);
        }
        nodes = absolute;
    }
    const Policy policy = policy_of_mode(mode & ~all_mode_flags);
    if (policy == Policy::none || nodes.empty()) {
        return {};
    }
    return {policy, nodes};
}

bool may_bind_memory() {
    return ::mbind(nullptr, 0UL, MPOL_DEFAULT, nullptr, 0UL, 0U) == 0;
}

IdSet allowed_nodes() {
    std::vector<unsigned long> mask(64);
    ::get_mempolicy(nullptr, mask.data(), mask_bits(mask), nullptr, MPOL_F_MEMS_ALLOWED);
    return IdSet::from_mask(mask);
}

bool set_thread_policy(const MemoryPolicy& policy) {
    const auto mask = policy.nodes.to_mask();
    // The kernel reads one bit fewer than it is told.
    return ::set_mempolicy(policy.mode == Policy::bind ? MPOL_BIND : MPOL_PREFERRED, mask.data(),
                           mask_bits(mask) + 1) == 0;
}

void opt_out_of_numa_balancing() {
    ::set_mempolicy(MPOL_PREFERRED, nullptr, 0); // with no node, this is MPOL_LOCAL
}

} // namespace prealloc
