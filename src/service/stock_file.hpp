#pragma once

#include "prealloc/fill.hpp"
#include "service/words.hpp"

namespace service {

using FileId = std::uint64_t;

/// What must be done to a real file, in this order, so that it agrees with the index.
struct FileChange {
    struct Hole {
        std::uint64_t first = 0; ///< in pages
        std::uint64_t count = 0;
    };

    FileId file = 0;
    prealloc::FillJob layout = {}; ///< that it has afterwards
    std::vector<Hole> holes = {};
    bool resizes = false;
    prealloc::PageCounts pages_to_free = {}; ///< the last that it has on each of these nodes
    bool closes = false;

    [[nodiscard]] bool frees_pages() const {
        return !holes.empty() || resizes || !pages_to_free.empty() || closes;
    }
};

/// What is known of a hugetlb file that no client has seen. Every page that it has is where
/// `layout` says. The kernel tells how many pages a part-filled file has, but not which.
struct StockFile {
    FileId id = 0;
    prealloc::FillJob layout;
    prealloc::PageCounts found = {};
    bool is_ready = false; ///< a fill has seen every page since the last change

    /// Keeps the pages that `wanted` has at the same place on the same node, and frees the rest.
    [[nodiscard]] FileChange reshape(prealloc::FillJob wanted);
    /// Takes note of where a fill has `seen` pages, if anywhere, and of how many are `present` in
    /// the file.
    void record(const prealloc::PageCounts& seen, std::uint64_t present);

    [[nodiscard]] prealloc::PageCounts missing() const;
    [[nodiscard]] std::uint64_t present_bytes() const;
};

/// `pages`, and those that it takes to fill `files`.
[[nodiscard]] prealloc::PoolCounts missing_pages(const std::vector<StockFile>& files,
                                                 prealloc::PoolCounts pages = {});

} // namespace service
