#include "prealloc/host.hpp"

#include <algorithm>
#include <climits>

namespace prealloc {

IdSet Host::node_ids() const {
    IdSet ids;
    for (const auto& [id, node] : nodes) {
        ids.insert(id);
    }
    return ids;
}

IdSet Host::memory_nodes() const {
    IdSet ids;
    for (const auto& [id, node] : nodes) {
        if (node.has_memory) {
            ids.insert(id);
        }
    }
    return ids;
}

IdSet Host::cpus_of(const IdSet& node_set) const {
    IdSet cpus;
    for (const int id : node_set) {
        if (const auto node = nodes.find(id); node != nodes.end()) {
            cpus |= node->second.cpus;
        }
    }
    return cpus;
}

IdSet Host::cpus_served_by(const IdSet& node_set) const {
    const IdSet with_memory = memory_nodes();
    IdSet cpus = cpus_of(node_set);
    for (const int id : with_memory.empty() ? IdSet{} : node_ids() - with_memory) {
        const int least = distance(id, by_distance({id}, with_memory).front());
        if (std::all_of(with_memory.begin(), with_memory.end(), [&](int other) {
                return distance(id, other) > least || node_set.contains(other);
            })) {
            cpus |= cpus_of({id});
        }
    }
    return cpus;
}

IdSet Host::nodes_with(const IdSet& cpus) const {
    IdSet ids;
    for (const auto& [id, node] : nodes) {
        if (!(node.cpus & cpus).empty()) {
            ids.insert(id);
        }
    }
    return ids;
}

std::vector<std::uint64_t> Host::page_sizes() const {
    std::vector<std::uint64_t> sizes;
    for (const auto& [size, pool] : pools) {
        sizes.push_back(size);
    }
    return sizes;
}

int Host::distance(int from, int to) const {
    constexpr int usual_local = 10;
    constexpr int usual_remote = 20;
    if (const auto node = nodes.find(from); node != nodes.end()) {
        if (const auto known = node->second.distances.find(to);
            known != node->second.distances.end()) {
            return known->second;
        }
    }
    return from == to ? usual_local : usual_remote;
}

std::vector<int> Host::by_distance(const IdSet& origins, const IdSet& candidates) const {
    std::vector<std::pair<int, int>> ranked;
    for (const int candidate : candidates) {
        int nearest = INT_MAX;
        for (const int origin : origins) {
            nearest = std::min(nearest, origin == candidate ? 0 : distance(origin, candidate));
        }
        ranked.emplace_back(nearest, candidate);
    }
    std::sort(ranked.begin(), ranked.end());
    std::vector<int> order;
    order.reserve(ranked.size());
    for (const auto& [nearest, candidate] : ranked) {
        order.push_back(candidate);
    }
    return order;
}

} // namespace prealloc
