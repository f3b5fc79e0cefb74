#include "service/stock_index.hpp"

#include "prealloc/system/error.hpp"
#include "prealloc/system/sizes.hpp"
#include "qemu/backend.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include <fmt/core.h>
#include <fmt/format.h>

namespace service {
namespace {

using prealloc::FillJob;
using State = StagedGuest::State;

constexpr std::size_t most_files = 2048; // so that a listing fits in one message

std::uint64_t pages_in_common(const StockFile& file, const FillJob& wanted) {
    std::uint64_t pages = 0;
    for (const auto& [node, count] : pages_of(wanted)) {
        pages += std::min(count, plan::count_on(file.found, node));
    }
    return file.layout.page_size == wanted.page_size ? pages : 0;
}

std::string state_name(const StagedGuest& guest, const StockFile& file) {
    if (file.is_ready || guest.is_staging()) {
        return file.is_ready ? "ready" : "staging";
    }
    return guest.is_kept ? "waiting" : "partial";
}

} // namespace

StockEntry StagedGuest::entry_for(const StockFile& file) const {
    const auto pages = plan::only(file.found, prealloc::nodes_of(pages_of(file.layout)));
    return {name, file.layout.size, file.layout.page_size, pages, state_name(*this, file), is_kept};
}

std::vector<StockEntry> StockIndex::entries() const {
    std::vector<StockEntry> entries;
    for (const Guest& guest : guests_) {
        for (const StockFile& file : guest->files) {
            entries.push_back(guest->entry_for(file));
        }
    }
    return entries;
}

plan::StockSummary StockIndex::summary() const {
    plan::StockSummary summary;
    for (const StockEntry& entry : entries()) {
        prealloc::add_pages(summary.pages, entry.page_size, entry.pages);
    }
    return summary;
}

bool StockIndex::has(const Filter& matches) const {
    return std::ranges::any_of(guests_, [&](const Guest& guest) { return matches(*guest); });
}

void StockIndex::check_cap(const std::string& guest, const std::vector<FillJob>& files,
                           std::uint64_t cap) const {
    std::uint64_t bytes = 0;
    std::size_t count = files.size();
    for (const FillJob& job : files) {
        bytes += job.size;
    }
    for (const Guest& other : guests_) {
        for (const StockFile& file : other->files) {
            if (!other->is_for(guest)) {
                const bool may_fill = other->is_kept || other->is_staging();
                bytes += may_fill ? file.layout.size : file.present_bytes();
                ++count;
            }
        }
    }
    if (cap != 0 && bytes > cap) {
        throw prealloc::OutOfPages(fmt::format(
            "that would make {} of stock, and the cap is {}; drain some, or raise max-stock",
            prealloc::format_size(bytes), prealloc::format_size(cap)));
    }
    if (count > most_files) {
        throw prealloc::OutOfPages(
            fmt::format("that would make over {} files of stock; drain some", most_files));
    }
}

StockIndex::Guest StockIndex::add(StagedGuest guest, const std::vector<FillJob>& files,
                                  std::uint64_t cap) {
    check_cap(guest.name, files, cap);
    for (FillJob job : files) {
        job.spill_nodes = {}; // a spilled page would not be where the layout says
        job.reserve = false;  // a reservation would outlive a halt
        guest.files.push_back(pick(guest.name, job, true));
    }
    for (const Guest& other : guests_) {
        if (other->is_for(guest.name)) {
            guest.replaces_stock = true;
            guest.is_kept = guest.is_kept || other->is_kept;
            close(other->files);
            other->state = State::taken;
        }
    }
    return guests_.emplace_back(std::make_shared<StagedGuest>(std::move(guest)));
}

void StockIndex::adopt(StagedGuest guest, StockFile file) {
    auto owner = std::ranges::find_if(
        guests_, [&](const Guest& other) { return other->is_for(guest.name); });
    if (owner == guests_.end()) {
        guest.state = State::ready;
        owner = guests_.insert(owner, std::make_shared<StagedGuest>(std::move(guest)));
    }
    if (!file.is_ready) {
        (*owner)->fall_short("the service was restarted");
    }
    last_id_ = std::max(last_id_, file.id);
    (*owner)->files.push_back(std::move(file));
}

StockIndex::Guest StockIndex::next_to_stage() {
    Guest next;
    for (const Guest& guest : guests_) {
        if (guest->is_staging() && (!next || (guest->is_awaited && !next->is_awaited))) {
            next = guest;
        }
    }
    if (next) { // so that a guest that does not fit blocks no other
        guests_.remove(next);
        guests_.push_back(next);
    }
    return next;
}

void StockIndex::retry_waiting() {
    for (const Guest& guest : guests_) {
        if (guest->is_kept && guest->state == State::short_of_pages) {
            guest->state = State::staging;
        }
    }
}

StockFile StockIndex::pick(const std::string& guest, const FillJob& wanted, bool own_only) {
    StagedGuest* owner = nullptr;
    std::vector<StockFile>::iterator best;
    std::tuple<bool, std::uint64_t, std::uint64_t> best_fit;
    for (const Guest& staged : guests_) {
        const bool is_own = staged->is_for(guest);
        for (auto file = staged->files.begin(); file != staged->files.end(); ++file) {
            // Another guest's stock is not cut up; it yields only what the pool cannot give.
            const bool is_spared =
                staged->is_kept || (!staged->name.empty() && file->layout.size > wanted.size);
            const auto common =
                is_own || !(own_only || is_spared) ? pages_in_common(*file, wanted) : 0;
            const std::tuple fit(is_own, common, UINT64_MAX - file->layout.size);
            if (common > 0 && (owner == nullptr || fit > best_fit)) {
                std::tie(owner, best, best_fit) = std::tuple(staged.get(), file, fit);
            }
        }
    }
    if (owner == nullptr) {
        return {++last_id_, wanted};
    }
    StockFile file = std::move(*best);
    owner->files.erase(best);
    if (!owner->name.empty() && owner->name != guest) {
        owner->fall_short("another guest started, and took the memory that was being staged");
    } else if (owner->files.empty()) {
        owner->state = State::taken;
    }
    changes_.push_back(file.reshape(wanted));
    return file;
}

std::vector<StockFile> StockIndex::take(const std::string& guest,
                                        const std::vector<FillJob>& wanted) {
    // The largest choose first, so that a small backend does not trim a large one's file.
    std::vector<std::size_t> by_size(wanted.size());
    std::iota(by_size.begin(), by_size.end(), 0);
    std::stable_sort(by_size.begin(), by_size.end(),
                     [&](auto left, auto right) { return wanted[left].size > wanted[right].size; });
    std::vector<StockFile> files(wanted.size());
    for (const std::size_t index : by_size) {
        files[index] = pick(guest, wanted[index], false);
    }
    for (const Guest& staged : guests_) {
        if (staged->is_kept && staged->is_for(guest)) { // it is about to run, and needs no more
            close(staged->files);
            staged->state = State::taken;
        }
    }
    return files;
}

std::uint64_t StockIndex::take_from(StagedGuest& guest, prealloc::PoolId pool, std::uint64_t pages,
                                    const std::string& why) {
    std::uint64_t freed = 0;
    for (StockFile& file : guest.files) {
        const auto share = std::min(pages - freed, plan::count_on(file.found, pool.node));
        if (share > 0 && file.layout.page_size == pool.page_size) {
            changes_.push_back(
                {.file = file.id, .layout = file.layout, .pages_to_free = {{pool.node, share}}});
            file.found[pool.node] -= share;
            file.is_ready = false;
            freed += share;
            guest.fall_short(why);
        }
    }
    return freed;
}

std::vector<StockIndex::Guest> StockIndex::in_order_of_yielding(const Filter& matches) const {
    std::vector<Guest> guests;
    std::ranges::copy_if(guests_, std::back_inserter(guests),
                         [&](const Guest& guest) { return matches(*guest); });
    std::stable_partition(guests.begin(), guests.end(),
                          [](const Guest& guest) { return !guest->is_kept; });
    return guests;
}

std::uint64_t StockIndex::give_up(prealloc::PoolId pool, std::uint64_t pages, const Filter& matches,
                                  const std::string& why) {
    std::uint64_t freed = 0;
    for (const Guest& guest : in_order_of_yielding(matches)) {
        freed += take_from(*guest, pool, pages - freed, why);
    }
    return freed;
}

std::uint64_t StockIndex::give_up(const StockPart& part, const Filter& matches,
                                  const std::string& why) {
    const std::uint64_t wanted = part.bytes == 0 ? qemu::backend_size_limit : part.bytes;
    const auto pools = summary().pages;
    std::uint64_t bytes = 0;
    for (const Guest& guest : in_order_of_yielding(matches)) {
        const std::uint64_t before = bytes;
        for (const auto& [pool, in_stock] : pools) {
            if ((part.nodes.empty() || part.nodes.contains(pool.node)) &&
                (part.page_size == 0 || part.page_size == pool.page_size)) {
                const auto pages =
                    prealloc::pages_for(prealloc::left_after(wanted, bytes), pool.page_size);
                bytes += take_from(*guest, pool, pages, why) * pool.page_size;
            }
        }
        // Stock that was drained stops being kept warm. Otherwise it would be staged again when the
        // next guest ends, from the very pages that the operator asked for.
        guest->is_kept = guest->is_kept && bytes == before;
    }
    return bytes;
}

std::uint64_t StockIndex::remove(const Filter& matches, const std::string& why) {
    std::uint64_t bytes = 0;
    for (const Guest& guest : guests_) {
        if (matches(*guest)) {
            for (const StockFile& file : guest->files) {
                bytes += file.present_bytes();
            }
            close(guest->files);
            guest->fall_short(why);
        }
    }
    return bytes;
}

void StockIndex::close(std::vector<StockFile>& files) {
    for (const StockFile& file : std::exchange(files, {})) {
        changes_.push_back({.file = file.id, .closes = true});
    }
}

std::vector<FileChange> StockIndex::take_changes() {
    for (const Guest& guest : guests_) {
        std::erase_if(guest->files, [&](const StockFile& file) {
            const bool is_spent = guest->state == State::short_of_pages && !guest->is_kept &&
                                  file.present_bytes() == 0;
            if (is_spent) {
                changes_.push_back({.file = file.id, .closes = true});
            }
            return is_spent;
        });
    }
    guests_.remove_if([](const Guest& guest) { return guest->files.empty(); });
    return std::exchange(changes_, {});
}

} // namespace service
