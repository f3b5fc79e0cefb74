#include "plan/model/page_counts.hpp"

#include "prealloc/system/sizes.hpp"

#include <algorithm>

namespace plan {

using prealloc::left_after;

std::uint64_t count_on(const PageCounts& counts, int node) {
    const auto found = counts.find(node);
    return found == counts.end() ? 0 : found->second;
}

PageCounts only(const PageCounts& counts, const prealloc::IdSet& nodes) {
    PageCounts part;
    for (const int node : nodes) {
        part[node] = count_on(counts, node);
    }
    return part;
}

PageCounts spread(std::uint64_t amount, const PageCounts& room, const PageCounts& base) {
    const auto share = [&](int node, std::uint64_t level) {
        return std::min({room.at(node), left_after(level, count_on(base, node)), amount});
    };
    // Find the highest level that all nodes can be raised to.
    std::uint64_t level = 0;
    for (std::uint64_t ceiling = amount + prealloc::total_pages(base); level < ceiling;) {
        const auto middle = ceiling - (ceiling - level) / 2;
        std::uint64_t cost = 0;
        for (const auto& [node, pages] : room) {
            cost += share(node, middle);
        }
        if (cost <= amount) {
            level = middle;
        } else {
            ceiling = middle - 1;
        }
    }
    PageCounts dealt;
    for (const auto& [node, pages] : room) {
        dealt[node] = share(node, level);
    }
    auto rest = amount - prealloc::total_pages(dealt);
    for (auto& [node, pages] : dealt) {
        if (rest > 0 && share(node, level + 1) > pages) {
            ++pages;
            --rest;
        }
    }
    std::erase_if(dealt, [](const auto& entry) { return entry.second == 0; });
    return dealt;
}

PageCounts interleaved_counts(std::uint64_t pages, const prealloc::IdSet& nodes) {
    PageCounts room;
    for (const int node : nodes) {
        room[node] = pages;
    }
    return spread(pages, room);
}

void add_to(PageCounts& counts, const PageCounts& more) {
    for (const auto& [node, pages] : more) {
        counts[node] += pages;
    }
}

void take_from(PageCounts& counts, const PageCounts& less) {
    for (const auto& [node, pages] : less) {
        counts[node] = left_after(counts[node], pages);
    }
}

} // namespace plan
