#pragma once

#include "plan/model/plan.hpp"
#include "prealloc/system/descriptor.hpp"
#include "qemu/machine_types.hpp"

namespace bench {

/// How a case has QEMU preallocate.
/// `for_warmth` is `by_default`, with the memory that a warm start needs.
enum class Prealloc { none, as_written, by_default, tuned, for_warmth };

/// A guest with another's memory layout and nothing else: no disk, no device, no named file.
class StandIn {
public:
    /// Throws if the command line cannot be read, or cannot run on this host. One that `is_made_up`
    /// may change its kind of hugepages for a warm start. Any other is cut down until it fits.
    StandIn(const qemu::Argv& original, bool is_made_up);

    /// The command line, with a monitor on descriptor `monitor_fd`.
    [[nodiscard]] qemu::Argv command_line(Prealloc prealloc, int monitor_fd) const;

    [[nodiscard]] std::uint64_t bytes() const;
    /// The original's, which is more if this is only a part of it.
    [[nodiscard]] std::uint64_t whole_bytes() const { return whole_bytes_; }
    [[nodiscard]] bool is_made_up() const { return is_made_up_; }
    /// Locked memory stands in for a device, which pins it all in the same way.
    [[nodiscard]] bool is_locked() const {
        return original_.pins_for_dma || original_.locks_memory;
    }
    [[nodiscard]] const qemu::Guest& original() const { return original_; }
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
    /// Why it would crowd the host, with no more than `quarters` of its free memory to use.
    [[nodiscard]] std::string why_too_large(std::uint64_t quarters);
    /// False if no backend can be made smaller.
    bool halve();
    [[nodiscard]] qemu::Argv machine_options(bool has_dimms) const;
    /// Finds or makes a hugetlbfs for files with such pages.
    void provide_directory(std::uint64_t page_size);
    [[nodiscard]] bool is_shared_file(const plan::BackendPlan& item, Prealloc prealloc) const;
    void add_backend(std::size_t index, Prealloc prealloc, qemu::Argv& argv) const;

    std::string program_;
    bool is_made_up_;
    qemu::Guest original_;
    std::uint64_t whole_bytes_ = 0;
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
