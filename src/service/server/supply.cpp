#include "service/server/supply.hpp"

#include "plan/allocation.hpp"
#include "service/server/children.hpp"
#include "status/selinux.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

namespace service {
namespace {

using prealloc::Descriptor;
using prealloc::PoolCounts;

PoolCounts with_pages_of(const std::vector<prealloc::FillJob>& files, PoolCounts pages) {
    for (const auto& job : files) {
        for (const auto& [node, count] : pages_of(job)) {
            pages[{job.page_size, node}] += count;
        }
    }
    return pages;
}

bool exceeds(const PoolCounts& pages, const PoolCounts& limit) {
    std::map<std::uint64_t, prealloc::PageCounts> ours;
    std::map<std::uint64_t, prealloc::PageCounts> most;
    for (const auto& [pool, count] : limit) {
        most[pool.page_size][pool.node] = count;
    }
    for (const auto& [pool, count] : pages) {
        ours[pool.page_size][pool.node] = count;
    }
    return std::any_of(ours.begin(), ours.end(), [&](const auto& each) {
        return prealloc::total_pages(each.second) > prealloc::total_pages(most[each.first]);
    });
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

} // namespace

void Supply::admit(KeepWarm& keep_warm, bool is_trusted) {
    const PoolCounts all_pages = with_pages_of(order_.files, order_.pages_to_free);
    if (!is_trusted && exceeds(order_.growth, all_pages)) {
        throw prealloc::Error("a member of guest-group may grow the pools only for its own launch");
    }
    if (!order_.files.empty()) {
        peer_.confine(order_.files);
        if (peer_.has_hugetlb_limit(order_.files)) {
            order_.pages_to_free = all_pages;
            order_.files.clear();
        }
    }
    if (Descriptor lifeline = keep_warm.guest_starts(order_, peer_.pid, is_trusted)) {
        lifelines_.insert(std::make_shared<Descriptor>(std::move(lifeline)));
    }
}

Task<> Supply::prepare() {
    std::exception_ptr failure;
    try {
        co_await grow_pools();
        co_await take_files();
        co_await make_room();
        fills_behind_ = order_.in_background && !missing_pages(files_).empty();
        if (!fills_behind_) {
            co_await fill();
        }
        give_files_to_peer();
    } catch (const std::exception&) {
        failure = std::current_exception();
    }
    if (failure) {
        co_await free_files();
        std::rethrow_exception(failure);
    }
}

Task<> Supply::grow_pools() {
    if (order_.growth.empty()) {
        co_return;
    }
    const plan::Ledger ledger(prealloc::read_host());
    for (const auto& [pool, pages] : order_.growth) {
        if (!ledger.pools.contains(pool.page_size) ||
            pages > ledger.pools.at(pool.page_size).on(pool.node).growable) {
            throw launch::CannotGrow(fmt::format("node {} has too little free memory", pool.node));
        }
    }
    // The client holds the pools' lock, and grows nothing itself while its connection is open.
    const auto growing = start_keeper(order_.growth, {client_.descriptor()});
    Descriptor lifeline = co_await growing;
    lifelines_.insert(std::make_shared<Descriptor>(std::move(lifeline)));
}

Task<> Supply::take_files() {
    const bool are_ours_alone = co_await stock_.change(
        [&](StockIndex& index) { files_ = index.take(order_.guest, order_.files); });
    if (!are_ours_alone) {
        throw prealloc::Error("systemd does not confirm that it has let go of the stock");
    }
    for (StockFile& file : files_) {
        stock_.recount(file);
        warm_bytes_ += file.bytes_held();
        lifelines_.merge(stock_.open(file).lifelines);
    }
}

Task<> Supply::make_room() {
    PoolCounts needed = missing_pages(files_);
    for (const auto& [pool, pages] : order_.pages_to_free) {
        needed[pool] += pages;
    }
    if (needed.empty() || stock_.index().guests().empty()) {
        co_return;
    }
    co_await stock_.change([&](StockIndex& index) {
        for (const auto& [pool, pages] : stock_in_the_way(needed, index.summary())) {
            index.give_up(
                pool, pages, [](const StagedGuest& /*any*/) { return true; },
                "a guest that was starting needed the pages");
        }
    });
}

Task<> Supply::fill() {
    if (std::all_of(files_.begin(), files_.end(), std::mem_fn(&StockFile::is_ready))) {
        co_return;
    }
    const Descriptor socket(::fcntl(client_.descriptor(), F_DUPFD_CLOEXEC, 0));
    const Trigger closed = Trigger::readable(socket.get());
    const auto is_given_up = [&] {
        return client_.is_dismissed() || (closed.has_fired() && client_.is_hung_up());
    };
    const Task<> filling = filler_.fill(files_, &order_, is_given_up);
    co_await Until([&] { return filling.is_done() || is_given_up(); });
    if (is_given_up()) { // the client's lock has gone, so the next launch must wait for the pages
        client_.dismiss();
        Stock::Token moving = stock_.move_pages();
        co_await Until([&] { return filling.is_done(); });
        moving.reset();
        co_await free_files();
    }
    filling.result();
}

void Supply::give_files_to_peer() {
    for (const StockFile& file : files_) { // QEMU opens it afresh, as the client's user
        const int fd = stock_.open(file).file.get();
        status::selinux::label_for_peer(fd, client_.descriptor());
        if (::fchmod(fd, S_IRUSR | S_IWUSR) != 0 ||
            (peer_.uid != ::geteuid() && ::fchown(fd, peer_.uid, peer_.gid) != 0)) {
            prealloc::throw_errno("give a file to user", std::to_string(peer_.uid));
        }
    }
}

Task<> Supply::hand_over() {
    Reply reply{Reply::Kind::lifeline};
    for (const Lifeline& lifeline : lifelines_) {
        co_await client_.send(reply, lifeline->get());
    }
    reply.kind = Reply::Kind::file;
    lifelines_.clear(); // they are to close with the guest, whatever we do afterwards
    if (fills_behind_) {
        for (const StockFile& file : files_) {
            reply.found = file.found;
            co_await client_.send(reply, stock_.open(file).file.get());
        }
        co_return;
    }
    while (!files_.empty() && !client_.is_dismissed()) {
        reply.found = files_.front().found;
        co_await client_.send(reply, stock_.open(files_.front()).file.get());
        if (!client_.is_dismissed()) {
            stock_.forget(files_.front());
            files_.erase(files_.begin());
        }
    }
    co_await free_files();
}

Task<> Supply::fill_behind() {
    const Trigger spoke = Trigger::readable(client_.descriptor());
    co_await filler_.fill(files_, &order_,
                          [&] { return spoke.has_fired() || client_.is_dismissed(); });
}

Task<> Supply::let_go() {
    std::vector<Descriptor> descriptors;
    for (const StockFile& file : std::exchange(files_, {})) {
        descriptors.push_back(std::move(stock_.open(file).file));
        stock_.forget(file);
    }
    // If the guest has ended, this frees all its pages.
    co_await on_worker([&] { descriptors.clear(); });
}

Task<> Supply::free_files() {
    if (!files_.empty()) {
        co_await stock_.change([&](StockIndex& index) { index.close(files_); });
    }
}

} // namespace service
