// Finding the best set of nodes is bin packing, so this tries one greedy packing from each node
// and keeps the best. A packing takes the demands largest first. Each goes whole onto the nearest
// node of its own, else whole onto one that is in use, else over as many as it takes.
#include "plan/memory/node_choice.hpp"

#include "prealloc/system/sizes.hpp"

#include <algorithm>
#include <bit>
#include <climits>
#include <numeric>
#include <tuple>

namespace plan {
namespace {

using prealloc::Host;

std::uint64_t unit_of(Resource kind) {
    return std::max<std::uint64_t>(kind.page_size, 1);
}

std::uint64_t available(const Supply& supply, Resource kind, int node) {
    const auto found = supply.find(kind);
    return found == supply.end() ? 0 : count_on(found->second, node);
}

/// What `demand` still lacks after all that `node` has.
Demand remainder(const Demand& demand, const Supply& supply, int node) {
    Demand rest;
    for (const auto& [kind, amount] : demand) {
        if (const auto lacking = prealloc::left_after(amount, available(supply, kind, node))) {
            rest[kind] = lacking;
        }
    }
    return rest;
}

/// A rough size, for ordering: memory in bytes, and CPUs only as a tie-break.
std::uint64_t weight(const Demand& demand) {
    std::uint64_t sum = 0;
    for (const auto& [kind, amount] : demand) {
        sum += amount * unit_of(kind);
    }
    return sum;
}

/// The share of `demand` that would still be unmet after `node`, summed over the kinds.
double unmet(const Demand& demand, const Supply& supply, int node) {
    double sum = 0;
    for (const auto& [kind, amount] : remainder(demand, supply, node)) {
        sum += static_cast<double>(amount) / static_cast<double>(demand.at(kind));
    }
    return sum;
}

std::optional<IdSet> pack_one(Demand demand, std::vector<int> order, const Supply& supply,
                              bool richest_first) {
    std::erase_if(demand, [](const auto& entry) { return entry.second == 0; });
    IdSet chosen;
    do {
        std::erase_if(order, [&](int node) {
            return !demand.empty() && remainder(demand, supply, node) == demand;
        });
        if (order.empty()) {
            return std::nullopt;
        }
        auto next = std::find_if(order.begin(), order.end(),
                                 [&](int node) { return remainder(demand, supply, node).empty(); });
        if (next == order.end()) {
            const auto richer = [&](int a, int b) {
                return unmet(demand, supply, a) < unmet(demand, supply, b);
            };
            next = richest_first ? std::min_element(order.begin(), order.end(), richer)
                                 : order.begin();
        }
        demand = remainder(demand, supply, *next);
        chosen.insert(*next);
        order.erase(next);
    } while (!demand.empty());
    return chosen;
}

std::optional<std::vector<IdSet>> pack(const std::vector<Demand>& demands,
                                       const std::vector<int>& nearest, Supply supply, IdSet in_use,
                                       bool richest_first) {
    std::vector<std::size_t> largest_first(demands.size());
    std::iota(largest_first.begin(), largest_first.end(), 0);
    std::stable_sort(largest_first.begin(), largest_first.end(),
                     [&](auto a, auto b) { return weight(demands[a]) > weight(demands[b]); });
    std::vector<IdSet> homes(demands.size());
    for (const auto index : largest_first) {
        std::vector<int> order = nearest;
        std::stable_partition(order.begin(), order.end(),
                              [&](int node) { return !in_use.contains(node); });
        const auto home = pack_one(demands[index], order, supply, richest_first);
        if (!home) {
            return std::nullopt;
        }
        take_from(supply, demands[index], *home);
        homes[index] = *home;
        in_use |= *home;
    }
    return homes;
}

/// How empty each node is, in bytes or thereabouts.
PageCounts plenty_of(const Host& host, const IdSet& nodes, const Supply& supply) {
    PageCounts plenty;
    for (const int node : nodes) {
        // Free ordinary memory drifts all the time, so it counts in whole eighths of the node.
        const auto eighth = host.nodes.at(node).total_bytes.value_or(0) / 8 + 1;
        const auto step = std::bit_floor(eighth + eighth / 2);
        for (const auto& [kind, counts] : supply) {
            const auto amount = count_on(counts, node);
            plenty[node] += kind == ordinary_bytes ? prealloc::pages_for(amount, eighth) * step
                                                   : amount * unit_of(kind);
        }
    }
    return plenty;
}

auto cost_of(const std::vector<IdSet>& homes, const Host& host, const Choice& choice,
             const PageCounts& plenty) {
    std::size_t pieces = 0;
    IdSet all;
    for (const IdSet& home : homes) {
        pieces += home.size();
        all |= home;
    }
    int to_favoured = 0;
    for (const int wish : choice.favoured) {
        to_favoured +=
            all.contains(wish) ? 0 : host.distance(wish, host.by_distance({wish}, all)[0]);
    }
    int apart = 0;
    for (const int node : all) {
        for (const int other : all | choice.in_use) {
            apart += node == other ? 0 : host.distance(node, other);
        }
    }
    const auto shared = pieces - (all - choice.in_use).size();
    return std::tuple(pieces, shared, to_favoured, apart,
                      UINT64_MAX - prealloc::total_pages(only(plenty, all)), all);
}

bool holds(const std::vector<IdSet>& homes, const std::vector<Demand>& demands, Supply supply) {
    for (std::size_t index = 0; index < homes.size(); ++index) {
        for (const auto& [kind, amount] : demands[index]) {
            if (prealloc::total_pages(only(supply[kind], homes[index])) < amount) {
                return false;
            }
        }
        take_from(supply, demands[index], homes[index]);
    }
    return true;
}

} // namespace

void take_from(Supply& supply, const Demand& demand, const IdSet& nodes) {
    for (const auto& [kind, amount] : demand) {
        take_from(supply[kind], spread(amount, only(supply[kind], nodes)));
    }
}

std::optional<std::vector<IdSet>> choose_nodes(const Host& host, const Choice& choice,
                                               const std::vector<Demand>& demands,
                                               const Supply& supply) {
    const PageCounts plenty = plenty_of(host, choice.candidates, supply);
    std::optional<std::vector<IdSet>> best;
    decltype(cost_of({}, host, choice, plenty)) best_cost;
    for (const int seed : choice.candidates) {
        std::vector<int> nearest = choice.candidates.ids();
        std::ranges::stable_sort(nearest, {}, [&](int node) {
            return std::pair(node == seed ? 0 : host.distance(seed, node),
                             UINT64_MAX - plenty.at(node));
        });
        for (const bool richest_first : {false, true}) {
            auto homes = pack(demands, nearest, supply, choice.in_use, richest_first);
            if (!homes) {
                continue;
            }
            if (auto cost = cost_of(*homes, host, choice, plenty); !best || cost < best_cost) {
                best = std::move(homes);
                best_cost = std::move(cost);
            }
        }
    }
    if (auto in_order = best; best) {
        std::sort(in_order->begin(), in_order->end());
        const bool is_alike = std::ranges::equal(*best, *in_order, {}, &IdSet::size, &IdSet::size);
        return is_alike && holds(*in_order, demands, supply) ? in_order : best;
    }
    return best;
}

std::optional<IdSet> widen_to_fit(const Host& host, const IdSet& home, const IdSet& candidates,
                                  Demand demand, const Supply& supply) {
    std::erase_if(demand, [](const auto& entry) { return entry.second == 0; });
    IdSet nodes;
    for (const int node : host.by_distance(home, candidates)) {
        const Demand rest = remainder(demand, supply, node);
        if (rest != demand || (rest.empty() && home.contains(node))) {
            nodes.insert(node);
        }
        demand = rest;
    }
    return demand.empty() ? std::optional(nodes) : std::nullopt;
}

} // namespace plan
