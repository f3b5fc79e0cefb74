#pragma once

#include "plan/plan.hpp"
#include "prealloc/descriptor.hpp"
#include "qemu/machine_types.hpp"

namespace bench {

/// How a case has QEMU preallocate.
/// `for_warmth` is `by_default`, with the memory that a warm start needs.
enum class Prealloc { none, by_default, tuned, for_warmth };

/// A guest with another's memory layout and nothing else: no disk, no device, no named file.
class StandIn {
public:
    /// Throws if the command line cannot be read, or its RAM does not fit this host.
    /// With `is_made_up`, its hugepages may change their kind for a warm start.
    StandIn(const qemu::Argv& original, bool is_made_up);

    /// The command line, with a monitor on descriptor `monitor_fd`.
    [[nodiscard]] qemu::Argv command_line(Prealloc prealloc, int monitor_fd) const;

    [[nodiscard]] std::uint64_t bytes() const;
    /// A page size of 0 stands for ordinary memory.
    [[nodiscard]] std::map<std::uint64_t, std::uint64_t> bytes_by_page_size() const;
    [[nodiscard]] std::uint64_t huge_bytes() const { return bytes() - bytes_by_page_size()[0]; }
    /// What a warm start would take from the stock.
    [[nodiscard]] std::uint64_t warm_bytes() const;
    [[nodiscard]] std::size_t backend_count() const { return backends_.size(); }
    [[nodiscard]] std::size_t vcpus() const { return vcpus_; }
    /// The hugepages that this host's pools lack.
    [[nodiscard]] const prealloc::PoolCounts& growth() const { return growth_; }

private:
    [[nodiscard]] qemu::Argv machine_options(bool has_dimms) const;
    /// Finds or makes a hugetlbfs for files with such pages.
    void provide_directory(std::uint64_t page_size);
    [[nodiscard]] bool is_shared_file(const plan::BackendPlan& item, Prealloc prealloc) const;
    void add_backend(std::size_t index, Prealloc prealloc, qemu::Argv& argv) const;

    std::string program_;
    bool is_made_up_;
    std::map<std::uint64_t, std::string> directories_; ///< by page size
    std::vector<prealloc::Descriptor> mounts_;
    std::string machine_;
    qemu::Board board_;
    std::size_t vcpus_ = 1;
    std::vector<plan::BackendPlan> backends_;
    prealloc::Host host_;
    prealloc::PoolCounts growth_;
};

} // namespace bench
