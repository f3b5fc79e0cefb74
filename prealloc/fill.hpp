#pragma once

#include "prealloc/fill/foreign_memory.hpp"

#include <chrono>
#include <functional>
#include <memory>

namespace prealloc {

/// One hugetlb file to fill, or one mapping of another process.
struct FillJob {
    int fd = -1;
    std::uint64_t size = 0;
    std::uint64_t page_size = 0;
    std::vector<Extent> extents;
    IdSet spill_nodes; ///< where a page may go if its own node turns out to be dry
    /// Turn off to use overcommit: a reservation would take its pages on the caller's node.
    bool reserve = true;
    /// In the place of `fd`. For ordinary memory, `page_size` is the size of a transparent huge
    /// page, `size` need not be a multiple of it, and the result counts ordinary pages.
    std::optional<ForeignMemory> foreign = {};

    [[nodiscard]] std::uint64_t bytes_in(const Extent& pages) const;
    bool operator==(const FillJob&) const = default;
};

/// The workers that zero a node's pages, dealt in turn to `cpus`.
struct Crew {
    IdSet cpus;
    unsigned workers = 0;

    bool operator==(const Crew&) const = default;
};

/// Crews by node. Nodes with equal crews share one.
using Crews = std::map<int, Crew>;

struct NodeProgress {
    std::uint64_t done_bytes = 0;
    std::uint64_t total_bytes = 0;
};
using FillProgress = std::map<int, NodeProgress>;
[[nodiscard]] std::uint64_t done_bytes(const FillProgress& progress);
using ProgressSink = std::function<void(const FillProgress&)>;

/// A fill in progress. It runs on threads of its own and leaves the caller's state alone.
class Fill {
public:
    /// Starts filling all `jobs` at once. Every node of an extent needs a crew.
    Fill(std::vector<FillJob> jobs, const Crews& crews);
    /// The same for a caller that watches something between its calls of `wait_for`. The workers
    /// begin nothing new once `most_unwatched` has passed since it last called that.
    Fill(std::vector<FillJob> jobs, const Crews& crews, std::chrono::milliseconds most_unwatched);
    Fill(const Fill&) = delete;
    Fill& operator=(const Fill&) = delete;
    /// Stops the workers. Pages filled so far stay.
    ~Fill();

    /// True once the fill has ended, well or not.
    bool wait_for(std::chrono::milliseconds time);
    [[nodiscard]] FillProgress progress() const;
    /// The bytes of each job that are done, by the node that they were planned for.
    [[nodiscard]] std::vector<PageCounts> done_by_job() const;
    /// From now on, pages that have landed elsewhere are not moved to these full nodes.
    void move_nothing_to(const IdSet& nodes);

    /// Makes the workers end after their present chunk. Any thread may call this.
    void stop();
    /// Waits, and returns where the kernel says each job's pages are. Throws what a worker threw.
    std::vector<PageCounts> finish();

private:
    class Run;
    std::unique_ptr<Run> run_;
};

} // namespace prealloc
