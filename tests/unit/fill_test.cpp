// These fill ordinary memory of the test's own process, and so need no hugepages.
#include "catch.hpp"
#include "scenario.hpp"

#include "prealloc/fill.hpp"
#include "prealloc/system/affinity.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/memory_policy.hpp"

#include <algorithm>
#include <span>

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

namespace {

class Scratch {
public:
    static constexpr std::uint64_t unit = 2 * MiB;

    explicit Scratch(std::uint64_t size, int protection = PROT_READ | PROT_WRITE)
        : bytes(static_cast<char*>(
                    ::mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
                size) {
        ::madvise(bytes.data(), size, MADV_NOHUGEPAGE);
    }
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    ~Scratch() { ::munmap(bytes.data(), bytes.size()); }

    [[nodiscard]] prealloc::FillJob job(prealloc::Extent extent) const {
        extent.node = node;
        return {.size = bytes.size(),
                .page_size = unit,
                .extents = {extent},
                .spill_nodes = prealloc::allowed_nodes(),
                .foreign = prealloc::ForeignMemory{
                    ::getpid(), reinterpret_cast<std::uintptr_t>(bytes.data()), false, "scratch"}};
    }
    [[nodiscard]] prealloc::Crews crews(unsigned workers) const {
        return {{node, {prealloc::get_affinity(), workers}}};
    }
    [[nodiscard]] std::uint64_t resident_bytes(std::uint64_t from, std::uint64_t size) const {
        std::vector<unsigned char> pages(size / ::getpagesize());
        ::mincore(&bytes[from], size, pages.data());
        return std::ranges::count(pages, 1) * ::getpagesize();
    }

    std::span<char> bytes;
    int node = prealloc::allowed_nodes().front();
};

} // namespace

TEST_CASE("a fill makes every page present, changes no byte, and counts what it did", "[kernel]") {
    const Scratch memory(41 * MiB);
    memory.bytes[5 * MiB] = 'x';
    prealloc::Fill fill({memory.job({.count = 21})}, memory.crews(GENERATE(1, 3, 64)));
    CHECK(prealloc::total_pages(fill.finish().at(0)) * ::getpagesize() == 41 * MiB);
    CHECK(memory.resident_bytes(0, 41 * MiB) == 41 * MiB);
    CHECK(fill.done_by_job().at(0) == PageCounts{{memory.node, 41 * MiB}});
    CHECK(prealloc::done_bytes(fill.progress()) == 41 * MiB);
    CHECK(memory.bytes[5 * MiB] == 'x');
}

TEST_CASE("a fill touches only the pages of its extent", "[kernel]") {
    const Scratch memory(16 * MiB);
    prealloc::Fill({memory.job({.first = 1, .count = 4, .stride = 2})}, memory.crews(2)).finish();
    for (std::uint64_t page = 0; page < 8; ++page) {
        CHECK(memory.resident_bytes(page * Scratch::unit, Scratch::unit) ==
              page % 2 * Scratch::unit);
    }
}

TEST_CASE("pages that do not come are an error that names the node", "[kernel]") {
    const Scratch memory(4 * MiB, PROT_NONE);
    prealloc::Fill fill({memory.job({.count = 2})}, memory.crews(2));
    CHECK_THROWS_WITH(
        fill.finish(),
        fmt::format("node {} ran out of ordinary memory during the fill of scratch", memory.node));
}

TEST_CASE("a node without workers is refused before anything is touched", "[kernel]") {
    const Scratch memory(4 * MiB);
    CHECK_THROWS_AS(prealloc::Fill({memory.job({.count = 2})}, memory.crews(0)), prealloc::Error);
    CHECK(memory.resident_bytes(0, 4 * MiB) == 0);
}
