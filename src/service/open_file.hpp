#pragma once

#include "service/stock_index.hpp"
#include "service/systemd.hpp"

#include <set>

namespace service {

/// The end of a pipe. Its keeper shrinks the pools again once every copy is closed.
using Lifeline = std::shared_ptr<const prealloc::Descriptor>;

/// A lifeline that is in systemd's store for as long as this object exists.
[[nodiscard]] Lifeline stored_lifeline(prealloc::Descriptor pipe);

/// The real file behind a `StockFile`.
struct OpenFile {
    prealloc::Descriptor file;
    std::set<Lifeline> lifelines = {}; ///< of the pool growth that its pages came from
    bool is_stored = false;

    [[nodiscard]] std::uint64_t present_pages() const;
    /// Freeing terabytes takes seconds, so this is for a worker.
    void carry_out(const FileChange& change) const;

    /// Puts it in systemd's store, with a note of what it is.
    void store(const StagedGuest& guest, const StockFile& listed);
    /// False if the store may still have it after a barrier.
    bool unstore(FileId id);
};

/// Lists the stock that is in `stored`, and takes whatever else is there out of the store.
[[nodiscard]] std::map<FileId, OpenFile> restore_stock(systemd::Stored&& stored, StockIndex& index);

} // namespace service
