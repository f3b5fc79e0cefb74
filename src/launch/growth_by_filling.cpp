#include "launch/growth_by_filling.hpp"

#include "launch/child.hpp"
#include "launch/owed_pages.hpp"
#include "launch/pool_keeper.hpp"
#include "plan/ledger.hpp"
#include "prealloc/error.hpp"
#include "prealloc/sizes.hpp"

#include <sys/socket.h>
#include <unistd.h>

namespace launch {
namespace {

/// The first byte that the keeper has sent, which stays unread; 0 if there is none.
char peek(int keeper) {
    char first = 0;
    ::recv(keeper, &first, 1, MSG_PEEK | MSG_DONTWAIT);
    return first;
}

/// Passed to the launcher once overcommit is raised, and back once the pages are filled.
constexpr char baton = '>';

void lend_overcommit(const prealloc::PoolCounts& growth, const prealloc::PoolLock& lock,
                     int launcher, prealloc::PoolLoan& loan) {
    prealloc::PoolCounts lent;
    std::set<prealloc::PoolId> other_pools;
    for (const auto& [pool, pages] : growth) {
        lent[{pool.page_size, plan::lent_overcommit}] += pages;
        for (const auto& [node, counts] : prealloc::read_pool({}, pool.page_size).nodes) {
            if (growth.size() > 1 && !lock.covers({{pool.page_size, node}})) {
                other_pools.insert({pool.page_size, node});
            }
        }
    }
    { // overcommit is lowered before any wait for others
        OwedPages not_for_others;
        not_for_others.publish(lent);
        const prealloc::OvercommitWindow window(growth);
        char reply = 0;
        if (::write(launcher, &baton, 1) != 1 || ::read(launcher, &reply, 1) != 1) {
            throw prealloc::Error("the launch was given up"); // its surplus leaves by itself
        }
    }
    const prealloc::PoolLock rest(other_pools);
    loan.adopt_surplus(growth);
}

} // namespace

GrowthByFilling::GrowthByFilling(const prealloc::PoolCounts& growth, prealloc::PoolLock& lock)
    : growth_(growth), lock_(lock) {
    auto ends = make_socket_pair();
    Pipe lifeline = make_pipe();
    std::vector<int> files = lock.descriptors();
    files.insert(files.begin(), {ends.second.get(), lifeline.read_end.get()});
    start_keeper(files, [&](auto& loan) { lend_overcommit(growth, lock, files[0], loan); });
    ends.second.reset();
    keeper_ = std::move(ends.first);
    await_keeper(keeper_.get(), lock, [] { return 0; });
    if (char first = peek(keeper_.get()); first != baton || ::read(keeper_.get(), &first, 1) != 1) {
        require_grown(keeper_.get());
    }
    for (const auto& [pool, pages] : growth) {
        raised_to_[pool.page_size] = prealloc::read_pool({}, pool.page_size).overcommit;
    }
    lifeline_ = std::move(lifeline.write_end);
}

GrowthByFilling::~GrowthByFilling() {
    ::shutdown(keeper_.get(), SHUT_WR);
    if (wait_readable(keeper_.get(), prealloc::PoolLock::patience) && peek(keeper_.get()) == 0) {
        lower_for_killed_keeper();
    }
}

void GrowthByFilling::lower_for_killed_keeper() const {
    for (const auto& [page_size, raised] : raised_to_) {
        const auto file = prealloc::host_pool_directory(page_size) + "/nr_overcommit_hugepages";
        std::uint64_t before = raised;
        for (const auto& [pool, pages] : growth_) {
            before = prealloc::left_after(before, pool.page_size == page_size ? pages : 0);
        }
        try {
            if (prealloc::Sysroot().number(file) == raised) {
                prealloc::Sysroot().write(file, std::to_string(before));
            }
        } catch (const prealloc::Error&) { // nothing else can be tried
        }
    }
}

prealloc::Descriptor GrowthByFilling::commit() {
    ::send(keeper_.get(), &baton, 1, MSG_NOSIGNAL);
    // The keeper may have to wait for launches on other nodes.
    await_keeper(keeper_.get(), lock_, prealloc::bytes_grown_and_filled);
    if (peek(keeper_.get()) != 0) {
        raised_to_.clear();
    }
    require_grown(keeper_.get());
    return std::move(lifeline_);
}

} // namespace launch
