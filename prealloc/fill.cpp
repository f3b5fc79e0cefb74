// The kernel zeroes a hugepage on the CPU that faults it in, and takes it from the node that the
// faulting thread's policy names. So each crew of workers is bound to a node's CPUs and faults in
// only that node's pages, under a per-thread policy. The pages of all files are cut into small
// chunks, which oneTBB shares out within the crew: a worker on a busy CPU simply does fewer.
//
// The threads are our own and join the arena as guests. oneTBB's pool would cap their number,
// abort the process when a thread cannot be made, and outlive the fill.

#include "prealloc/fill.hpp"

#include "prealloc/affinity.hpp"
#include "prealloc/error.hpp"
#include "prealloc/memory_policy.hpp"
#include "prealloc/sizes.hpp"

#include <oneapi/tbb/collaborative_call_once.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

namespace prealloc {
namespace {

/// Under a millisecond of zeroing, so that workers end together, yet far more than a system call.
constexpr std::uint64_t chunk_bytes = 8 * MiB;

struct Stopped {};

void aim_at(int node) {
    thread_local int current = unknown_node;
    if (current != node && node != unknown_node) {
        // If this is refused, as in some containers, the worker's CPU still steers the page.
        bind_thread_memory({node});
    }
    current = node;
}

void bind_worker(const IdSet& cpus) {
    try {
        set_affinity(0, cpus);
    } catch (const Error&) { // the CPUs went away: slower, but the policy still places the pages
    }
}

/// A clock that runs only while the calling thread does not.
std::chrono::nanoseconds time_off_cpu() {
    timespec used{};
    ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return std::chrono::steady_clock::now().time_since_epoch() - std::chrono::seconds(used.tv_sec) -
           std::chrono::nanoseconds(used.tv_nsec);
}

/// A worker that is preempted holds one of the kernel's few fault mutexes, and soon stalls the
/// others. So one that has had to share its CPU is set free to follow them to an idle one.
void leave_if_crowded(std::chrono::nanoseconds waited, const IdSet& crew_cpus) {
    thread_local bool has_left = false;
    if (waited > std::chrono::milliseconds(1) && !std::exchange(has_left, true)) {
        bind_worker(crew_cpus);
    }
}

} // namespace

class Fill::Run {
    /// One extent of one job, as a run of a team's chunk numbers.
    struct Stretch {
        std::size_t job;
        Extent extent;
        std::uint64_t first_chunk;
        std::uint64_t pages_per_chunk;
    };

    /// A crew and its work.
    struct Team {
        Crew crew;
        std::vector<Stretch> stretches;
        std::uint64_t chunks = 0;
        tbb::task_arena arena;
        tbb::collaborative_once_flag once;
    };

public:
    Run(std::vector<FillJob> jobs, const Crews& crews)
        : jobs_(std::move(jobs)), found_(jobs_.size()) {
        for (std::size_t index = 0; index < jobs_.size(); ++index) {
            const FillJob& job = jobs_[index];
            mappings_.emplace_back(job.fd, job.size, job.page_size, job.reserve);
            for (const Extent& extent : job.extents) {
                add_stretch(team_of(crews.at(extent.node)), index, extent);
            }
        }
    }
    Run(const Run&) = delete;
    Run& operator=(const Run&) = delete;
    ~Run() {
        stop();
        open_gate();
        for (auto& thread : threads_) {
            thread.join();
        }
    }

    void start(Priority priority) {
        unsigned most = 0;
        for (auto& team : teams_) {
            auto& workers = team.crew.workers;
            workers = static_cast<unsigned>(std::min<std::uint64_t>(workers, team.chunks));
            team.arena.initialize(static_cast<int>(workers), workers);
            most = std::max(most, workers);
        }
        // Round by round, so that every team has a worker if threads run short.
        bool more = true;
        for (unsigned round = 0; round < most && more; ++round) {
            for (auto& team : teams_) {
                more = more && (round >= team.crew.workers || add_worker(team, round, priority));
            }
        }
        open_gate();
    }

    void stop() {
        stop_ = true;
        const std::scoped_lock lock(mutex_);
        // An idle worker on a busy CPU could take seconds over its last chunk.
        for (const pid_t worker : idle_workers_) {
            const sched_param none{};
            ::sched_setscheduler(worker, SCHED_OTHER, &none);
        }
    }

    bool wait_for(std::chrono::milliseconds time) {
        std::unique_lock lock(mutex_);
        return changed_.wait_for(lock, time, [&] { return ended_ == threads_.size(); });
    }

    FillProgress progress() {
        const std::scoped_lock lock(mutex_);
        return progress_;
    }

    std::vector<PageCounts> finish() {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [&] { return ended_ == threads_.size(); });
        if (failure_) {
            std::rethrow_exception(failure_);
        }
        return found_;
    }

private:
    Team& team_of(const Crew& crew) {
        if (crew.cpus.empty() || crew.workers == 0) {
            throw Error("cannot fill hugepages: a node has no worker");
        }
        const auto known = std::find_if(teams_.begin(), teams_.end(),
                                        [&](const Team& team) { return team.crew == crew; });
        Team& team = known != teams_.end() ? *known : teams_.emplace_back();
        team.crew = crew;
        return team;
    }

    void add_stretch(Team& team, std::size_t job, const Extent& extent) {
        const auto page_size = jobs_[job].page_size;
        const auto per_chunk = std::max<std::uint64_t>(1, chunk_bytes / page_size);
        team.stretches.push_back({job, extent, team.chunks, per_chunk});
        team.chunks += (extent.count + per_chunk - 1) / per_chunk;
        progress_[extent.node].total_bytes += extent.count * page_size;
    }

    bool add_worker(Team& team, unsigned number, Priority priority) {
        const int cpu = team.crew.cpus.ids()[number % team.crew.cpus.size()];
        try {
            threads_.emplace_back([this, &team, cpu, priority] { work(team, cpu, priority); });
            return true;
        } catch (const std::system_error& error) {
            if (number == 0) {
                throw Error("cannot start a thread: " + error.code().message(),
                            error.code().value());
            }
            return false;
        }
    }

    void open_gate() {
        const std::scoped_lock lock(mutex_);
        gate_open_ = true;
        changed_.notify_all();
    }

    /// Making a thread needs the mmap lock, which faults hold; so none faults until all exist.
    void wait_at_gate(Priority priority) {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [&] { return gate_open_; });
        if (priority == Priority::idle && !stop_) {
            idle_workers_.push_back(::gettid());
            lock.unlock();
            const sched_param none{};
            ::sched_setscheduler(0, SCHED_IDLE, &none);
        }
    }

    void work(Team& team, int cpu, Priority priority) {
        guarded([&] {
            bind_worker({cpu});
            team.arena.execute([&] {
                wait_at_gate(priority);
                tbb::collaborative_call_once(team.once, [&] { guarded([&] { share_out(team); }); });
            });
        });
        const std::scoped_lock lock(mutex_);
        std::erase(idle_workers_, ::gettid());
        ++ended_;
        changed_.notify_all();
    }

    template <typename Action>
    void guarded(const Action& action) {
        try {
            action();
        } catch (const Stopped&) { // whoever stopped the fill knows why
        } catch (...) {
            const std::scoped_lock lock(mutex_);
            failure_ = failure_ ? failure_ : std::current_exception();
            stop_ = true;
        }
    }

    void share_out(const Team& team) {
        tbb::parallel_for(
            std::uint64_t{0}, team.chunks, [&](std::uint64_t chunk) { fill_chunk(team, chunk); },
            tbb::simple_partitioner());
    }

    void fill_chunk(const Team& team, std::uint64_t chunk) {
        if (stop_) {
            throw Stopped{};
        }
        const Stretch& stretch = *std::prev(
            std::partition_point(team.stretches.begin(), team.stretches.end(),
                                 [&](const Stretch& each) { return each.first_chunk <= chunk; }));
        const auto skipped = (chunk - stretch.first_chunk) * stretch.pages_per_chunk;
        Extent pages = stretch.extent;
        pages.first += skipped * pages.stride;
        pages.count = std::min(stretch.pages_per_chunk, pages.count - skipped);

        const FillJob& job = jobs_[stretch.job];
        const Mapping& mapping = mappings_[stretch.job];
        aim_at(pages.node);
        const auto off_cpu = time_off_cpu();
        if (!mapping.populate(pages)) {
            aim_at(unknown_node);
            bind_thread_memory(job.spill_nodes | IdSet{pages.node});
            if (!mapping.populate(pages)) {
                throw OutOfPages("node " + std::to_string(pages.node) + " ran out of " +
                                 format_size(job.page_size) + " pages during the fill");
            }
        }
        const PageCounts found = mapping.locate(pages);
        leave_if_crowded(time_off_cpu() - off_cpu, team.crew.cpus);

        const std::scoped_lock lock(mutex_);
        for (const auto& [node, count] : found) {
            found_[stretch.job][node] += count;
        }
        progress_[pages.node].done_bytes += pages.count * job.page_size;
    }

    std::vector<FillJob> jobs_;
    std::deque<Mapping> mappings_;
    std::deque<Team> teams_;
    std::vector<std::thread> threads_;
    std::atomic<bool> stop_ = false;

    std::mutex mutex_; // guards what follows
    std::condition_variable changed_;
    bool gate_open_ = false;
    std::vector<pid_t> idle_workers_;
    std::size_t ended_ = 0;
    std::exception_ptr failure_;
    FillProgress progress_;
    std::vector<PageCounts> found_;
};

std::uint64_t done_bytes(const FillProgress& progress) {
    std::uint64_t bytes = 0;
    for (const auto& [node, state] : progress) {
        bytes += state.done_bytes;
    }
    return bytes;
}

Fill::Fill(std::vector<FillJob> jobs, const Crews& crews, Priority priority)
    : run_(std::make_unique<Run>(std::move(jobs), crews)) {
    run_->start(priority);
}

Fill::~Fill() = default;

bool Fill::wait_for(std::chrono::milliseconds time) {
    return run_->wait_for(time);
}

void Fill::stop() {
    run_->stop();
}

FillProgress Fill::progress() const {
    return run_->progress();
}

std::vector<PageCounts> Fill::finish() {
    return run_->finish();
}

} // namespace prealloc
