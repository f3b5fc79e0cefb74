// An entry is a lock on a range of the host's register. Its start says what is owed, and its
// length how much.
#include "prealloc/claims/owed_pages.hpp"

#include "prealloc/claims/cpu_claims.hpp"
#include "prealloc/system/byte_locks.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/sizes.hpp"

#include <algorithm>
#include <bit>

#include <fcntl.h>
#include <unistd.h>

namespace prealloc {
namespace {

/// A part of the register. From the top bit down, an entry's start is: a 1, a slot, a key, 0s.
struct Table {
    int top_bit;
    int slot_bits;
    int key_bits;
    int count_bits;

    [[nodiscard]] off_t slot_size() const { return off_t{1} << (key_bits + count_bits); }
    [[nodiscard]] off_t most() const { return (off_t{1} << count_bits) - 1; }
    [[nodiscard]] ByteRange area() const { return {off_t{1} << top_bit, slot_size() << slot_bits}; }
    [[nodiscard]] off_t start_of(std::uint64_t key) const {
        return area().first | static_cast<off_t>(key << count_bits);
    }
};

constexpr int order_bits = 6;
constexpr Table pool_table{61, 13, 16, 32}; // keys are a node and a page size's order; counts pages
constexpr Table limit_table{62, 9, 24, 28}; // counts MiB

/// Launches may search at the same moment, so each begins at a slot of its own.
off_t free_start(int register_fd, const Table& table, off_t in_first_slot) {
    const off_t slots = off_t{1} << table.slot_bits;
    for (off_t tried = 0; tried < slots; ++tried) {
        const off_t start = in_first_slot + (::getpid() + tried) % slots * table.slot_size();
        if (bytes_locked_by_others(register_fd, {start, table.most()}).empty()) {
            return start;
        }
    }
    throw Error("the register of owed pages is full");
}

std::map<std::uint64_t, std::uint64_t> counts_by_key(int register_fd, const Table& table) {
    std::map<std::uint64_t, std::uint64_t> counts;
    for (const auto [start, count] : bytes_locked_by_others(register_fd, table.area())) {
        counts[start % table.slot_size() >> table.count_bits] += std::min(count, table.most());
    }
    return counts;
}

} // namespace

std::uint64_t limit_key(std::uint64_t number, bool is_a_tmpfs) {
    return (2 * number + (is_a_tmpfs ? 1 : 0)) % (std::uint64_t{1} << limit_table.key_bits);
}

OwedPages::OwedPages() : file_(Descriptor::open(register_file, O_RDONLY)) {}

void OwedPages::publish(const Owed& owed) {
    std::map<off_t, off_t> counts;
    const auto enter = [&](const Table& table, std::uint64_t key, std::uint64_t amount) {
        const off_t entry = table.start_of(key);
        counts[entry] = static_cast<off_t>(std::min<std::uint64_t>(amount, table.most() - 1));
        if (amount > 0 && !starts_.contains(entry)) {
            starts_[entry] = free_start(file_.get(), table, entry);
            lock_bytes(file_.get(), {starts_[entry], counts[entry]});
        }
    };
    for (const auto& [pool, pages] : owed.pages) {
        enter(pool_table, pool.node << order_bits | std::countr_zero(pool.page_size), pages);
    }
    for (const auto& [key, bytes] : owed.bytes_by_limit) {
        enter(limit_table, key, bytes / MiB);
    }
    // Entries are cut short and never replaced, so that a reader never finds one missing.
    for (const auto& [entry, start] : starts_) {
        const Table& table = entry >= limit_table.area().first ? limit_table : pool_table;
        unlock_bytes(file_.get(), {start + counts[entry], table.most() - counts[entry]});
    }
}

Owed read_owed() {
    Owed owed;
    try {
        const Descriptor file = Descriptor::open(register_file, O_RDONLY);
        for (const auto& [key, pages] : counts_by_key(file.get(), pool_table)) {
            owed.pages[{std::uint64_t{1} << key % (1U << order_bits),
                        static_cast<int>(key >> order_bits)}] = pages;
        }
        for (const auto& [key, mib] : counts_by_key(file.get(), limit_table)) {
            owed.bytes_by_limit[key] = mib * MiB;
        }
    } catch (const Error&) { // a security policy forbids locks; reservations still apply
    }
    return owed;
}

} // namespace prealloc
