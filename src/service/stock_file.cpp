#include "service/stock_file.hpp"

#include "plan/model/page_counts.hpp"
#include "prealloc/system/sizes.hpp"
#include "service/words.hpp"

#include <algorithm>

namespace service {
namespace {

/// The node of each of the first `pages` pages.
std::vector<std::uint16_t> node_map(const prealloc::FillJob& job, std::uint64_t pages) {
    std::vector<std::uint16_t> nodes(pages);
    for (const auto& extent : job.extents) {
        for (std::uint64_t step = 0, page = extent.first; step < extent.count && page < pages;
             ++step, page += extent.stride) {
            nodes[page] = static_cast<std::uint16_t>(extent.node);
        }
    }
    return nodes;
}

} // namespace

FileChange StockFile::reshape(prealloc::FillJob wanted) {
    FileChange change{id, wanted};
    if (wanted.extents != layout.extents) {
        const auto common = std::min(wanted.size, layout.size) / layout.page_size;
        const auto before = node_map(layout, common);
        const auto after = node_map(wanted, common);
        prealloc::PageCounts kept;
        for (std::uint64_t page = 0; page < common; ++page) {
            if (before[page] == after[page]) {
                ++kept[after[page]];
            } else if (page > 0 && before[page - 1] != after[page - 1]) {
                ++change.holes.back().count;
            } else {
                change.holes.push_back({page, 1});
            }
        }
        change.resizes = wanted.size != layout.size;
        plan::take_from(kept, missing()); // errs on the low side, until the next `record`
        found = std::move(kept);
        is_ready = false;
    }
    layout = std::move(wanted);
    return change;
}

void StockFile::record(const prealloc::PageCounts& seen, std::uint64_t present) {
    if (prealloc::total_pages(seen) == layout.size / layout.page_size) {
        found = seen;
        is_ready = true;
        return;
    }
    // A second fill walks over pages that the first has counted, so the counts cannot be added.
    for (const auto& [node, pages] : plan::only(seen, prealloc::nodes_of(pages_of(layout)))) {
        found[node] = std::max(found[node], pages);
    }
    const auto counted = prealloc::total_pages(found);
    plan::take_from(found, plan::spread(prealloc::left_after(counted, present), found));
    plan::add_to(found, plan::spread(prealloc::left_after(present, counted), missing()));
}

prealloc::PageCounts StockFile::missing() const {
    prealloc::PageCounts pages = is_ready ? prealloc::PageCounts{} : pages_of(layout);
    plan::take_from(pages, plan::only(found, prealloc::nodes_of(pages)));
    return pages;
}

std::uint64_t StockFile::present_bytes() const {
    return prealloc::total_pages(found) * layout.page_size;
}

prealloc::PoolCounts missing_pages(const std::vector<StockFile>& files,
                                   prealloc::PoolCounts pages) {
    for (const StockFile& file : files) {
        prealloc::add_pages(pages, file.layout.page_size, file.missing());
    }
    std::erase_if(pages, [](const auto& each) { return each.second == 0; });
    return pages;
}

} // namespace service
