#include "launch/pool_keeper.hpp"

#include "launch/child.hpp"
#include "launch/owed_pages.hpp"
#include "prealloc/error.hpp"
#include "prealloc/pool_loan.hpp"
#include "prealloc/sizes.hpp"

#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

namespace launch {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view grown = "grown";

/// This process's cgroups in the hierarchies through which a group of processes is killed.
std::vector<prealloc::Cgroup> killable_cgroups(const std::vector<prealloc::Mount>& mounts) {
    std::vector<prealloc::Cgroup> cgroups;
    for (const char* controller : {"", "name=systemd", "freezer", "pids"}) {
        if (auto cgroup = prealloc::find_cgroup({}, mounts, controller);
            cgroup.path.size() > 1 && (cgroup.version1 || *controller == '\0')) {
            cgroups.push_back(std::move(cgroup));
        }
    }
    return cgroups;
}

/// A kill of the guest's cgroup must not take the one process that can give the pages back.
void leave_guests_cgroups() {
    for (const auto& cgroup : killable_cgroups(prealloc::read_mounts({}))) {
        try {
            prealloc::Sysroot().write(cgroup.mount.point + "/cgroup.procs", "0");
        } catch (const prealloc::Error&) { // the plan has warned of that
        }
    }
}

bool is_in_namespace(const std::string& kind, ino_t initial) {
    struct stat status {};
    return ::stat(("/proc/self/ns/" + kind).c_str(), &status) == 0 && status.st_ino != initial;
}

void repay_in_full(prealloc::PoolLoan& loan) {
    // Pages that another guest has taken meanwhile are given back when it ends.
    for (auto pause = 5ms; !loan.owed().empty(); pause = std::min(2 * pause, 500ms)) {
        std::this_thread::sleep_for(pause);
        std::set<prealloc::PoolId> pools;
        for (const auto& [pool, pages] : loan.owed()) {
            pools.insert(pool);
        }
        const prealloc::PoolLock lock(pools);
        loan.repay();
    }
}

/// The keeper's life: it borrows pages, says how that went, and gives them back after the guest.
void keep(const std::function<void(prealloc::PoolLoan&)>& borrow, int answer_fd, int lifeline_fd,
          const std::vector<int>& locks) {
    // A service manager signals all of a guest's processes at once; this one must outlast QEMU.
    for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGPIPE}) {
        static_cast<void>(std::signal(signal, SIG_IGN));
    }
    leave_guests_cgroups();
    prealloc::PoolLoan loan;
    std::string result(grown);
    try {
        borrow(loan);
    } catch (const prealloc::Error& error) {
        result = error.what();
    }
    std::for_each(locks.begin(), locks.end(), ::close);
    [[maybe_unused]] const auto heard = ::write(answer_fd, result.data(), result.size());
    ::close(answer_fd);
    for (char ignored = 0; result == grown && ::read(lifeline_fd, &ignored, 1) != 0;) {
    }
    repay_in_full(loan);
}

void require_grown(int answer_fd, const std::string& read_so_far = "") {
    const std::string result =
        read_so_far + prealloc::read_all(answer_fd, "an answer", prealloc::MiB);
    if (result != grown) {
        throw prealloc::Error(result.empty() ? "the process that grows it was killed" : result);
    }
}

/// Waits for the keeper to answer or end, and leaves the answer unread.
bool has_answer(int keeper) {
    char first = 0;
    return ::recv(keeper, &first, 1, MSG_PEEK) == 1;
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
    OwedPages not_for_others;
    not_for_others.publish(lent);
    const prealloc::OvercommitWindow window(growth);
    char reply = 0;
    if (::write(launcher, &baton, 1) != 1 || ::read(launcher, &reply, 1) != 1) {
        throw prealloc::Error("the launch was given up"); // its surplus pages leave by themselves
    }
    const prealloc::PoolLock rest(other_pools);
    loan.adopt_surplus(growth);
}

} // namespace

void keep_grown_pages(const prealloc::PoolCounts& growth, int answer_fd, int lifeline_fd,
                      const std::vector<int>& locks) {
    keep([&](prealloc::PoolLoan& loan) { loan.grow(growth); }, answer_fd, lifeline_fd, locks);
}

GrowthByFilling::GrowthByFilling(const prealloc::PoolCounts& growth, prealloc::PoolLock& lock)
    : growth_(growth) {
    auto ends = make_socket_pair();
    Pipe lifeline = make_pipe();
    std::vector<int> kept = lock.descriptors();
    const int launcher = ends.second.get();
    kept.insert(kept.end(), {launcher, lifeline.read_end.get()});
    run_detached("prealloc-keeper", kept, [&] {
        keep([&](prealloc::PoolLoan& loan) { lend_overcommit(growth, lock, launcher, loan); },
             launcher, lifeline.read_end.get(), lock.descriptors());
    });
    ends.second.reset();
    if (char first = 0; ::read(ends.first.get(), &first, 1) != 1 || first != baton) {
        require_grown(ends.first.get(), std::string(first != 0 ? 1 : 0, first));
    }
    for (const auto& [pool, pages] : growth) {
        raised_to_[pool.page_size] = prealloc::read_pool({}, pool.page_size).overcommit;
    }
    keeper_ = std::move(ends.first);
    lifeline_ = std::move(lifeline.write_end);
}

GrowthByFilling::~GrowthByFilling() {
    ::shutdown(keeper_.get(), SHUT_WR);
    if (wait_readable(keeper_.get(), prealloc::PoolLock::patience) && !has_answer(keeper_.get())) {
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
    if (has_answer(keeper_.get())) {
        raised_to_.clear();
    }
    require_grown(keeper_.get());
    return std::move(lifeline_);
}

std::uint64_t pages_in_pools(const prealloc::PoolCounts& pools) {
    std::uint64_t pages = 0;
    for (const auto& [id, count] : pools) {
        pages += prealloc::Sysroot()
                     .number(prealloc::pool_directory({}, id) + "/nr_hugepages")
                     .value_or(0);
    }
    return pages;
}

std::string why_cannot_grow(const prealloc::Host& host) {
    if (host.pools.empty() || host.self.allowed_nodes.empty()) {
        return {};
    }
    const auto file =
        prealloc::pool_directory({}, {host.pools.begin()->first, host.self.allowed_nodes.front()}) +
        "/nr_hugepages";
    if (::eaccess(file.c_str(), W_OK) == 0) {
        return {};
    }
    return errno == EROFS ? "/sys is read-only here, and no service answers"
                          : "only root may write nr_hugepages, and no service answers";
}

std::string what_kills_the_keeper(const prealloc::Host& host) {
    // The kernel gives the first namespace of each kind a fixed number.
    constexpr ino_t first_pid_namespace = 0xEFFFFFFC;
    constexpr ino_t first_cgroup_namespace = 0xEFFFFFFB;
    if (is_in_namespace("pid", first_pid_namespace)) {
        return "its PID namespace";
    }
    const auto cgroups = killable_cgroups(host.mounts);
    const bool is_stuck =
        std::any_of(cgroups.begin(), cgroups.end(), [](const prealloc::Cgroup& cgroup) {
            return cgroup.mount.root != "/" ||
                   ::eaccess((cgroup.mount.point + "/cgroup.procs").c_str(), W_OK) != 0;
        });
    return is_stuck || is_in_namespace("cgroup", first_cgroup_namespace) ? "its cgroup" : "";
}

prealloc::Descriptor grow_pools(const prealloc::PoolCounts& growth, prealloc::PoolLock& lock) {
    Pipe answer = make_pipe();
    Pipe lifeline = make_pipe();
    std::vector<int> kept = lock.descriptors();
    kept.insert(kept.end(), {answer.write_end.get(), lifeline.read_end.get()});
    run_detached("prealloc-keeper", kept, [&] {
        keep_grown_pages(growth, answer.write_end.get(), lifeline.read_end.get(),
                         lock.descriptors());
    });
    answer.write_end.reset();

    while (!wait_readable(answer.read_end.get(), 100ms)) {
        lock.show_progress(pages_in_pools(growth));
    }
    require_grown(answer.read_end.get());
    return std::move(lifeline.write_end);
}

} // namespace launch
