#include "ctl/govern/policy.hpp"

#include "prealloc/system/text.hpp"

#include <algorithm>
#include <utility>

namespace govern {
namespace {

struct Candidate {
    IdSet cpus; ///< the usable ones of a core
    int node = 0;
    double steal = 0;
};

struct SortedCores {
    std::vector<Candidate> takeable;
    std::vector<Candidate> taken;
    std::map<int, int> in_use_on; ///< by node
    int in_use = 0;
    double least_steal = 100; ///< of any in use
    IdSet withheld;
};

SortedCores sort_cores(const prealloc::Host& host, const IdSet& usable, const IdSet& needed,
                       const IdSet& withheld, const StealOn& steal_on) {
    SortedCores sorted;
    for (const auto& core : host.cores) {
        const IdSet cpus = core.cpus & usable;
        if (cpus.empty()) {
            continue;
        }
        const IdSet nodes = host.nodes_with(cpus);
        const Candidate each{cpus, nodes.empty() ? 0 : nodes.front(), steal_on(cpus).value_or(0)};
        const bool is_needed = !(cpus & needed).empty();
        if (!(cpus & withheld).empty() && !is_needed) {
            sorted.taken.push_back(each);
            sorted.withheld |= cpus;
            sorted.in_use_on.try_emplace(each.node, 0);
            continue;
        }
        if (!is_needed) {
            sorted.takeable.push_back(each);
        }
        ++sorted.in_use_on[each.node];
        ++sorted.in_use;
        sorted.least_steal = std::min(sorted.least_steal, each.steal);
    }
    return sorted;
}

/// Taking a core that has little steal itself would only move its tasks to those that have much.
/// Readings are noisy, so all with half the steal of the worst count as equally bad.
std::optional<IdSet> core_to_take(const SortedCores& cores, const config::Marks& marks) {
    double worst = 0;
    for (const Candidate& core : cores.takeable) {
        worst = std::max(worst, core.steal);
    }
    const auto rank = [&](const Candidate& core) {
        return std::pair(cores.in_use_on.at(core.node), core.steal);
    };
    const Candidate* chosen = nullptr;
    for (const Candidate& core : cores.takeable) {
        if (core.steal > marks.high && core.steal >= worst / 2 &&
            (chosen == nullptr || rank(core) >= rank(*chosen))) {
            chosen = &core;
        }
    }
    return chosen != nullptr && cores.in_use > 1 ? std::optional(chosen->cpus) : std::nullopt;
}

/// Among the cores that are `ready`, one that had the least steal, on the node with the fewest
/// cores in use; empty if there is none.
IdSet core_to_give_back(const SortedCores& cores, const Backoff& backoff,
                        const std::function<bool(const Candidate&)>& ready) {
    const auto rank = [&](const Candidate& core) {
        return std::pair(backoff.rank_of(core.cpus), cores.in_use_on.at(core.node));
    };
    const Candidate* chosen = nullptr;
    for (const Candidate& core : cores.taken) {
        if (ready(core) && (chosen == nullptr || rank(core) < rank(*chosen))) {
            chosen = &core;
        }
    }
    return chosen != nullptr ? chosen->cpus : IdSet{};
}

} // namespace

CpuTicks parse_proc_stat(std::string_view text) {
    constexpr std::size_t steal_field = 8; // later ones count guest time again
    CpuTicks cpus;
    for (const auto line : prealloc::split(text, "\n")) {
        const auto fields = prealloc::split(line, " ");
        if (!line.starts_with("cpu") || fields.size() <= steal_field) {
            continue;
        }
        if (const auto cpu = prealloc::parse_number(fields[0].substr(3))) {
            Ticks& ticks = cpus[static_cast<int>(*cpu)];
            for (std::size_t field = 1; field <= steal_field; ++field) {
                ticks.steal = prealloc::parse_number(fields[field]).value_or(0);
                ticks.total += ticks.steal;
            }
        }
    }
    return cpus;
}

std::optional<double> steal_between(const CpuTicks& before, const CpuTicks& after,
                                    const IdSet& in_use, std::uint64_t expected_ticks) {
    constexpr std::uint64_t longest_believed = 5; // intervals
    Ticks sum;
    for (const int cpu : in_use) {
        if (!before.contains(cpu) || !after.contains(cpu)) { // plugged or unplugged meanwhile
            continue;
        }
        const Ticks& first = before.at(cpu);
        const Ticks& second = after.at(cpu);
        if (second.steal < first.steal || second.total < first.total ||
            (second.total - first.total) / longest_believed > expected_ticks) {
            return std::nullopt;
        }
        sum.steal += second.steal - first.steal;
        sum.total += second.total - first.total;
    }
    if (sum.total == 0) {
        return std::nullopt;
    }
    return 100 * static_cast<double>(sum.steal) / static_cast<double>(sum.total);
}

IdSet Policy::next_withheld(const prealloc::Host& host, const IdSet& usable, const IdSet& needed,
                            const IdSet& withheld, const StealOn& steal_on) {
    const SortedCores cores = sort_cores(host, usable, needed, withheld, steal_on);
    if (cores.in_use == 0) {
        return cores.withheld -
               core_to_give_back(cores, backoff_, [](const Candidate&) { return true; });
    }
    const auto steal = steal_on(usable - withheld);
    if (!steal) {
        return cores.withheld;
    }
    const bool is_high = *steal > marks_.high;
    const auto worst = is_high ? core_to_take(cores, marks_) : std::nullopt;
    backoff_.count_step(is_high && !worst);
    if (worst) {
        IdSet next = cores.withheld | *worst;
        backoff_.took(*worst, next, cores.least_steal <= marks_.high);
        return next;
    }
    if (*steal >= marks_.low && !backoff_.is_impasse_long()) {
        return cores.withheld;
    }
    // A withheld core is idle, so low steal on it proves nothing. High steal there does.
    const IdSet core = core_to_give_back(cores, backoff_, [&](const Candidate& each) {
        return each.steal <= marks_.high && backoff_.is_due(each.cpus);
    });
    if (!core.empty()) {
        backoff_.gave_back();
    }
    return cores.withheld - core;
}

IdSet cpus_needed_by(std::vector<IdSet> masks, const IdSet& withheld) {
    // The narrowest first, as their CPUs often serve the wider ones too.
    std::stable_sort(masks.begin(), masks.end(), [](const IdSet& left, const IdSet& right) {
        return left.size() < right.size();
    });
    IdSet needed;
    for (const IdSet& mask : masks) {
        if (!mask.empty() && (mask & needed).empty()) {
            needed.insert(mask.avoiding(withheld).front());
        }
    }
    return needed;
}

} // namespace govern
