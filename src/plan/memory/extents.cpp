#include "plan/memory/extents.hpp"

#include "plan/model/page_counts.hpp"

#include <algorithm>

namespace plan {
namespace {

using prealloc::Extent;

/// Cuts the front off `range` for each node in turn, as far as that node has pages `left`.
void cut_up(Extent range, const std::vector<int>& nodes, PageCounts& left,
            std::vector<Extent>& out) {
    for (const int node : nodes) {
        const auto count = std::min(range.count, count_on(left, node));
        if (count > 0) {
            out.push_back({node, range.first, count, range.stride});
            left[node] -= count;
            range.first += count * range.stride;
            range.count -= count;
        }
    }
}

/// The kernel does not say which pages of a file are holes, so the workers go over all of it.
PageCounts shares_of_whole_file(const BackendPlan& item, PageCounts shares, const IdSet& nodes) {
    PageCounts room;
    for (const int node : shares.empty() ? nodes : prealloc::nodes_of(shares)) {
        room[node] = item.present_pages;
    }
    add_to(shares, spread(item.present_pages, room));
    return shares;
}

} // namespace

std::vector<Extent> lay_out(const BackendPlan& item, const PageCounts& shares, const IdSet& nodes) {
    PageCounts left = shares_of_whole_file(item, shares, nodes);
    const auto pages = prealloc::total_pages(left);
    std::vector<Extent> extents;
    std::vector<Extent> homeless;
    if (item.touch_policy.value_or(item.binding).mode == prealloc::Policy::interleave) {
        std::uint64_t position = 0;
        for (const auto& [node, count] : interleaved_counts(pages, nodes)) {
            const Extent stripe{node, position++, count, nodes.size()};
            const auto at_home = std::min(count, count_on(left, node));
            cut_up(stripe, {node}, left, extents);
            homeless.push_back(
                {node, stripe.first + at_home * stripe.stride, count - at_home, stripe.stride});
        }
    } else {
        homeless.push_back({0, 0, pages, 1});
    }
    // The named nodes first, so that what spills is the end of the file.
    std::vector<int> order = nodes.ids();
    for (const int node : prealloc::nodes_of(left) - nodes) {
        order.push_back(node);
    }
    for (const Extent& range : homeless) {
        cut_up(range, order, left, extents);
    }
    return extents;
}

} // namespace plan
