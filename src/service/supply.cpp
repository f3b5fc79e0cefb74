#include "service/supply.hpp"

#include "plan/memory/allocation.hpp"
#include "plan/model/room.hpp"
#include "prealloc/system/error.hpp"
#include "service/filler.hpp"
#include "service/keeper.hpp"

#include <algorithm>

#include <fcntl.h>
#include <fmt/core.h>
#include <fmt/format.h>

namespace service {
namespace {

using prealloc::Descriptor;
using prealloc::PoolCounts;

std::uint64_t bytes_in(const PoolCounts& pages) {
    constexpr std::uint64_t more_than_any_host = std::uint64_t{1} << 60;
    std::uint64_t bytes = 0;
    for (const auto& [pool, count] : pages) {
        const auto page_size =
            std::max<std::uint64_t>(pool.page_size, 1); // the client may have sent 0
        const auto capped = std::min(count, more_than_any_host / page_size) * page_size;
        bytes = std::min(bytes + capped, more_than_any_host);
    }
    return bytes;
}

/// What the pools lack for `needed` pages, without the stock.
PoolCounts growth_for(const PoolCounts& needed) {
    const prealloc::Host host = prealloc::read_host();
    plan::Ledger ledger = read_ledger(host);
    ledger.cgroup_limits.clear();
    return plan::allocate_pages(ledger, host, plan::exact_demands(needed), plan::Growth::allowed)
        .growth;
}

/// What the stock must give up so that `needed` pages are free.
PoolCounts stock_in_the_way(const PoolCounts& needed, const plan::StockSummary& stock) {
    const prealloc::Host host = prealloc::read_host();
    plan::Ledger ledger = read_ledger(host, stock);
    ledger.cgroup_limits.clear(); // they are the service's, and the pages may be for QEMU
    const auto demands = plan::exact_demands(needed);
    plan::Allocation allocation =
        plan::allocate_pages(ledger, host, demands, plan::Growth::forbidden);
    for (std::size_t at = 0; at < demands.size(); ++at) {
        if (allocation.grants[at].shortage) { // it may start all the same, from other nodes too
            allocation.from_stock[{demands[at].page_size, demands[at].binding.nodes.front()}] =
                UINT64_MAX;
        }
    }
    return allocation.from_stock;
}

class Supply {
public:
    Supply(Order order, Connection& client, Stock& stock)
        : order_(std::move(order)), client_(client), stock_(stock), filler_(stock) {}

    /// Throws if the peer may not have what it asks for.
    void admit(KeepWarm& keep_warm) {
        PoolCounts all_pages = order_.pages_to_free;
        for (const auto& job : order_.files) {
            prealloc::add_pages(all_pages, job.page_size, pages_of(job));
        }
        if (!client_.peer.is_trusted && !order_.growth.empty()) {
            // A client can order any growth, so check it against its command line in /proc. Pages
            // that are free already, as after an earlier order, are not added again.
            const auto needed =
                std::min(bytes_in(all_pages), client_.peer.guest_bytes(order_.qemu_words));
            if (bytes_in(order_.growth) > needed) {
                throw prealloc::CannotGrow(
                    "a member of guest-group may grow the pools only for its own launch, by the "
                    "memory that its command line shows");
            }
            if (PoolCounts lacking = growth_for(all_pages);
                bytes_in(lacking) < bytes_in(order_.growth)) {
                order_.growth = std::move(lacking);
            }
        }
        if (!order_.layout.empty()) {
            client_.peer.confine(order_.layout);
        }
        if (!order_.files.empty()) {
            client_.peer.confine(order_.files);
            if (client_.peer.has_hugetlb_limit(order_.files)) {
                order_.layout.clear();
                order_.pages_to_free = all_pages;
                order_.files.clear();
            }
        }
        if (Descriptor lifeline = keep_warm.guest_starts(order_, client_.peer)) {
            lifelines_.insert(std::make_shared<Descriptor>(std::move(lifeline)));
        }
    }

    Task<Reply> deliver() {
        co_await client_.report_on(prepare(), [&] { return filler_.progress(); });
        co_await hand_over();
        co_return done_;
    }

    /// Files that the client has are a guest's RAM by now, and are only closed.
    Task<> let_go() {
        if (!files_.empty() && !is_handed_over_) {
            co_await stock_.change([&](StockIndex& index) { index.close(files_); });
        }
        std::vector<OpenFile> files;
        for (const StockFile& file : std::exchange(files_, {})) {
            files.push_back(stock_.release(file));
        }
        co_await on_worker([&] { files.clear(); }); // if the guest has ended, this frees its pages
    }

private:
    /// A launcher that has given up on us fills its memory itself, and its order is stale.
    void require_client() const {
        if (client_.channel.is_hung_up()) {
            throw prealloc::Error("the client has hung up");
        }
    }

    Task<> prepare() {
        if (!order_.growth.empty()) {
            co_await grow();
        }
        co_await take_files();
        co_await make_room();
        co_await fill();
        for (const StockFile& file : files_) {
            client_.peer.give(stock_.open(file).file.get());
        }
    }

    Task<> grow() {
        const prealloc::Host host = prealloc::read_host();
        const plan::Room room(host, {}, {}, prealloc::read_owed());
        for (const auto& [pool, pages] : order_.growth) {
            if (!host.pools.contains(pool.page_size) ||
                pages > plan::count_on(room.in_pages_of(pool.page_size), pool.node)) {
                throw prealloc::CannotGrow(
                    fmt::format("node {} has too little free memory", pool.node));
            }
        }
        // The client has the pools' lock, and grows nothing itself while its connection is open.
        prealloc::PoolLock none;
        auto growing = grow_pools(order_.growth, none, {client_.channel.descriptor()});
        Descriptor lifeline = co_await growing;
        lifelines_.insert(std::make_shared<Descriptor>(std::move(lifeline)));
    }

    Task<> take_files() {
        const bool are_ours_alone = co_await stock_.change([&](StockIndex& index) {
            require_client();
            files_ = index.take(order_.guest, order_.files);
        });
        if (!are_ours_alone) {
            throw prealloc::Error("systemd does not confirm that it has let go of the stock");
        }
        for (StockFile& file : files_) {
            stock_.recount(file);
            done_.bytes += file.present_bytes();
            lifelines_.merge(stock_.open(file).lifelines);
        }
    }

    Task<> make_room() {
        const PoolCounts needed = missing_pages(files_, order_.pages_to_free);
        if (needed.empty() || stock_.index().guests().empty()) {
            co_return;
        }
        co_await stock_.change([&](StockIndex& index) {
            require_client();
            for (const auto& [pool, pages] : stock_in_the_way(needed, index.summary())) {
                index.give_up(
                    pool, pages, [](const StagedGuest& /*any*/) { return true; },
                    "a guest that was starting needed the pages");
            }
        });
    }

    /// Fills until the files are full, or the client has hung up.
    Task<> fill() {
        const Descriptor socket(::fcntl(client_.channel.descriptor(), F_DUPFD_CLOEXEC, 0));
        auto filling = filler_.fill(files_, &order_);
        co_await Until([&] { return filling.is_done() || client_.is_dismissed; }, never,
                       socket.get(), EPOLLHUP);
        filler_.stop();
        if (!filling.is_done()) {
            // The client's lock has gone with it, so the next launch must wait for the pages.
            client_.is_dismissed = true;
            Stock::Token moving = stock_.move_pages();
            co_await filling.ended();
            moving.reset();
            co_await let_go();
        }
        co_await filling;
    }

    Task<> hand_over() {
        Reply reply{Reply::Kind::lifeline};
        for (const Lifeline& lifeline : lifelines_) {
            co_await client_.send(reply, lifeline->get());
        }
        lifelines_.clear(); // they are to close with the guest, whatever we do afterwards
        reply.kind = Reply::Kind::file;
        for (const StockFile& file : files_) {
            reply.found = file.found;
            co_await client_.send(reply, stock_.open(file).file.get());
        }
        is_handed_over_ = !client_.is_dismissed; // else it gets no `done`, and uses none of them
    }

    Order order_;
    Connection& client_;
    Stock& stock_;
    Filler filler_;
    std::vector<StockFile> files_;
    std::set<Lifeline> lifelines_;
    Reply done_;
    bool is_handed_over_ = false;
};

} // namespace

Task<Reply> supply(Order order, Connection& client, Stock& stock, KeepWarm& keep_warm) {
    Supply supply(std::move(order), client, stock);
    supply.admit(keep_warm);
    Task<Reply> delivery = supply.deliver();
    co_await delivery.ended();
    co_await client.report_on(supply.let_go());
    co_return delivery.get();
}

} // namespace service
