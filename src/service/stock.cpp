#include "service/stock.hpp"

#include "prealloc/claims/owed_pages.hpp"
#include "prealloc/huge_file.hpp"
#include "service/loop.hpp"

namespace service {

plan::Ledger read_ledger(const prealloc::Host& host, const plan::StockSummary& stock) {
    plan::Ledger ledger(host, stock, prealloc::read_owed());
    for (auto& [page_size, pool] : ledger.pools) {
        pool.overcommit = 0;
    }
    return ledger;
}

std::vector<StockEntry> Stock::entries() const {
    std::vector<StockEntry> entries;
    for (const auto& guest : index_.guests()) {
        // The kernel gives only a total, so the nodes are a guess. It goes into a copy, not the
        // index.
        for (StockFile file : guest->files) {
            if (guest->is_staging() && !is_paused()) {
                recount(file);
            }
            entries.push_back(guest->entry_for(file));
        }
    }
    return entries;
}

Task<bool> Stock::change(std::function<void(StockIndex&)> decide) {
    const Token paused = pause();
    co_await Until([&] { return is_settled(); });
    const Token moving = move_pages();
    decide(index_);
    std::vector<FileChange> changes = index_.take_changes();
    std::erase_if(changes, [&](const FileChange& each) { return !files_.contains(each.file); });

    // In case we crash, systemd's store must never have a file that a guest has, or one whose note
    // is out of date.
    bool was_stored = false;
    bool is_out_of_store = true;
    std::vector<std::pair<const OpenFile*, const FileChange*>> work;
    for (const FileChange& each : changes) {
        OpenFile& file = files_.at(each.file);
        was_stored = was_stored || file.is_stored;
        is_out_of_store = file.unstore(each.file) && is_out_of_store;
        if (each.frees_pages()) {
            work.emplace_back(&file, &each);
        }
    }
    if (was_stored && is_out_of_store) {
        is_out_of_store = co_await systemd::barrier();
    }
    if (!work.empty()) {
        co_await on_worker([&] {
            for (const auto& [file, each] : work) {
                file->carry_out(*each);
            }
        });
    }

    std::set<FileId> changed;
    for (const FileChange& each : changes) {
        changed.insert(each.file);
        if (each.closes) {
            files_.erase(each.file);
        }
    }
    for (const auto& guest : index_.guests()) {
        for (StockFile& file : guest->files) {
            if (changed.contains(file.id)) {
                recount(file);
                open(file).store(*guest, file);
            }
        }
    }
    co_return is_out_of_store;
}

OpenFile& Stock::open(const StockFile& file) {
    if (!files_.contains(file.id)) {
        files_[file.id] = {prealloc::create_huge_memfd(file.layout.page_size, file.layout.size)};
    }
    return files_.at(file.id);
}

void Stock::recount(StockFile& file, const prealloc::PageCounts& seen) const {
    if (const auto open = files_.find(file.id); open != files_.end() && !file.is_ready) {
        file.record(seen, open->second.present_pages());
    }
}

} // namespace service
