// process_vm_writev faults its target in for writing before it copies. So a copy from an unmapped
// address makes the pages present, and then fails with nothing written. It gives EFAULT whether or
// not the pages came, which is why move_pages is asked.

#include "prealloc/fill/foreign_memory.hpp"

#include "prealloc/system/error.hpp"
#include "prealloc/system/sizes.hpp"

#include <numa.h>
#include <numaif.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

namespace prealloc {
namespace {

/// One call faults in only the kernel's first batch, which is at most 1,024 pages.
constexpr std::uint64_t pages_per_call = 512;
/// A page may be swapped out, or on the move, at the moment of the question.
constexpr int most_touches = 4;

void* pointer_to(std::uint64_t address) {
    return reinterpret_cast<void*>(address); // NOLINT(performance-no-int-to-ptr)
}

void* last_byte_of(const iovec& piece) {
    return static_cast<char*>(piece.iov_base) + piece.iov_len - 1;
}

void touch(pid_t process, const iovec& target) {
    const iovec nothing{nullptr, target.iov_len};
    if (::process_vm_writev(process, &nothing, 1, &target, 1, 0) < 0 && errno != EFAULT) {
        throw_errno("touch its memory with", "process_vm_writev");
    }
}

/// The node of each piece's last byte, or a negative number. Pages come in order, up to the first
/// failure, so that byte speaks for the piece.
std::vector<int> locate(pid_t process, const std::vector<iovec>& pieces) {
    std::vector<void*> ends(pieces.size());
    std::ranges::transform(pieces, ends.begin(), last_byte_of);
    std::vector<int> nodes(pieces.size());
    if (::numa_move_pages(process, ends.size(), ends.data(), nullptr, nodes.data(), 0) != 0) {
        throw_errno("check its memory with", "move_pages");
    }
    return nodes;
}

/// The pages of a mapping at `address`, cut into pieces of `step` bytes at most.
std::vector<iovec> pieces_of(std::uint64_t address, const Extent& pages, std::uint64_t page_size,
                             std::uint64_t size, std::uint64_t step) {
    std::vector<iovec> pieces;
    for (std::uint64_t done = 0; done < pages.count; ++done) {
        const auto first = (pages.first + done * pages.stride) * page_size;
        const auto end = std::min(first + page_size, size);
        for (auto offset = first; offset < end; offset += step) {
            pieces.push_back({pointer_to(address + offset), std::min(step, end - offset)});
        }
    }
    return pieces;
}

} // namespace

bool ForeignMemory::move_home(const Extent& pages, std::uint64_t page_size,
                              std::uint64_t size) const {
    // One address moves a whole transparent huge page. What is left after that is small.
    for (const auto step : {page_size, static_cast<std::uint64_t>(::getpagesize())}) {
        const std::vector<iovec> pieces = pieces_of(address, pages, page_size, size, step);
        std::vector<int> nodes = locate(process, pieces);
        std::vector<void*> away;
        for (std::size_t index = 0; index < pieces.size(); ++index) {
            if (nodes[index] >= 0 && nodes[index] != pages.node) {
                away.push_back(last_byte_of(pieces[index]));
            }
        }
        const std::vector<int> homes(away.size(), pages.node);
        if (!away.empty() && ::numa_move_pages(process, away.size(), away.data(), homes.data(),
                                               nodes.data(), MPOL_MF_MOVE) < 0) {
            return false;
        }
    }
    return true;
}

std::optional<PageCounts> ForeignMemory::populate(const Extent& pages, std::uint64_t page_size,
                                                  std::uint64_t size) const {
    const auto base_page = static_cast<std::uint64_t>(::getpagesize());
    const std::uint64_t step = is_hugetlb ? page_size : pages_per_call * base_page;
    std::vector<iovec> missing = pieces_of(address, pages, page_size, size, step);
    for (iovec& piece : missing) {
        piece.iov_len = is_hugetlb ? 1 : piece.iov_len;
    }
    PageCounts found;
    for (int attempt = 0; attempt < most_touches && !missing.empty(); ++attempt) {
        const std::vector<iovec> pieces = std::exchange(missing, {});
        std::ranges::for_each(pieces, [&](const iovec& piece) { touch(process, piece); });
        const std::vector<int> nodes = locate(process, pieces);
        for (std::size_t index = 0; index < pieces.size(); ++index) {
            if (nodes[index] < 0) {
                missing.push_back(pieces[index]);
            } else {
                found[nodes[index]] += pages_for(pieces[index].iov_len, base_page);
            }
        }
    }
    return missing.empty() ? std::optional(found) : std::nullopt;
}

} // namespace prealloc
