#pragma once

#include "prealloc/fill/foreign_memory.hpp"
#include "prealloc/system/descriptor.hpp"

namespace prealloc {

/// Turns pieces of another process's shared memory into huge pages, ahead of the touch.
class Collapser {
public:
    /// `memory` has `collapse` set. Nothing here throws for pages that stay small.
    Collapser(const ForeignMemory& memory, std::uint64_t page_size, std::uint64_t size);
    Collapser(const Collapser&) = delete;
    Collapser& operator=(const Collapser&) = delete;
    ~Collapser();

    /// Has them allocated on their node, and zeroed by the calling thread. Unless `may_move`,
    /// they stay on whichever node the kernel picks.
    void collapse(Extent pages, bool may_move) const;
    /// Takes them out of our own mapping, since a page that two processes map cannot be moved.
    void unmap(const Extent& pages) const;
    /// Where to touch a page ahead of its collapse. A touch in any other mapping leaves a table of
    /// small pages there, which khugepaged later drops with all that it maps.
    [[nodiscard]] const ForeignMemory& view() const { return view_; }

private:
    /// False if the kernel has no huge page to give, or will not.
    [[nodiscard]] bool advise(std::uint64_t first, std::uint64_t count) const;

    ForeignMemory view_; ///< our own mapping of the file, or else the other process's
    Descriptor process_; ///< only in the second case
    std::uint64_t page_size_;
    std::uint64_t size_; ///< of its whole huge pages
    std::uint64_t interleave_;
    std::uint64_t reserved_bytes_ = size_ + page_size_;
    char* reserved_ = nullptr;
};

} // namespace prealloc
