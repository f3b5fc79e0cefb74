#pragma once

#include "prealloc/id_set.hpp"

#include <cstdint>
#include <variant>

namespace plan {

struct Bytes {
    std::uint64_t count = 0;
    bool operator==(const Bytes&) const = default;
};

/// Worded as "1 page" or "2 pages".
struct Counted {
    std::uint64_t count = 0;
    std::string_view one;
    std::string_view many;
    bool operator==(const Counted&) const = default;
};

/// Worded as "node 1" or "nodes 0-2".
struct Named {
    std::string_view noun;
    prealloc::IdSet ids;
    bool operator==(const Named&) const = default;
};

/// A warning, or a reason to refuse. notice.cpp has the words for each kind, and its remedy.
struct Notice {
    enum class Kind {
        // Settings that cannot be met
        pin_cpus_unusable,
        domain_cpus_unusable,
        pin_cpu_repeated,
        fill_cpus_unusable,
        host_nodes_unusable,
        host_nodes_not_applied,
        binding_forbidden,
        binding_unnamed_ram,
        no_such_page_size,
        moving_unnamed_ram,
        moving_odd_size,
        stays_ordinary,
        keeps_page_size,
        ram_size_unknown,
        // Too few hugepages
        nodes_unusable,
        nodes_short,
        pages_reserved,
        cgroup_short,
        mount_short,
        // Remedies for those, which follow on in the same line
        add_pages,
        add_pages_on_many_nodes,
        free_memory_first,
        reserve_at_boot,
        service_out_of_reach,
        stop_the_service,
        // Memory
        unreserved_short,
        miscounted,
        stock_out_of_reach,
        order_matters,
        away_from_vcpus,
        spills,
        ordinary_memory_short,
        memory_limit_short,
        tmpfs_short,
        lock_limit_short,
        not_on_hugetlbfs,
        vhost_user_private_ram,
        reporting_on_hugepages,
        growth_may_leak,
        placement_unverified,
        misplaced,
        ran_short,
        fill_failed,
        left_unfilled,
        ended_unfilled,
        not_held,
        never_warm,
        not_filled_unasked,
        small_pages,
        private_memfd,

        // Devices
        device_apart,
        device_apart_in_domain,
        // CPUs
        fill_cramped,
        fill_remote,
        widen_emulatorpin,
        fill_confined,
        fill_masked,
        fill_unbound,
        pin_list_short,
        pin_cpus_taken,
        pin_remote,
        too_few_cpus,
        may_stay_unpinned,
        mask_misses_node,
        vcpus_crowded,
        vcpus_pile_up,
        cannot_pin,
        not_pinning,
        claims_unavailable,
        // The launch itself
        unchanged,
        options_dropped,
        configuration_doubt,
        no_lock,
        no_lock_for_qemu,
        service_lost,
        stock_in_the_way,
        waiting_for_service,
    };
    using Value = std::variant<std::uint64_t, Bytes, Counted, Named, std::string>;

    struct Clause {
        Kind kind;
        std::vector<Value> values = {};
        bool operator==(const Clause&) const = default;
    };

    Kind kind;
    std::vector<Value> values = {};
    std::vector<Clause> sequel = {}; ///< follows on in the same line

    [[nodiscard]] std::string line() const;
    bool operator==(const Notice&) const = default;
};

using Notices = std::vector<Notice>;
using Kind = Notice::Kind;

[[nodiscard]] std::vector<std::string> lines_of(const Notices& notices);

} // namespace plan
