#pragma once

#include "plan/model/plan.hpp"
#include "prealloc/system/sizes.hpp"

using prealloc::IdSet;
using prealloc::MiB;
using prealloc::PageCounts;

inline constexpr std::uint64_t small_page = 2 * MiB;

/// An imaginary host and settings to plan for. /huge is a hugetlbfs mount.
struct Scenario {
    Scenario();

    /// Adds a node whose cores have `threads` CPUs each, numbered on from the last node's.
    Scenario& node(int id, int cores, std::uint64_t free_pages, int threads = 1, int caches = 1);
    Scenario& distance(int from, int to, int value);
    [[nodiscard]] prealloc::Pool& pool() { return facts.host.pools[small_page]; }

    /// Plans a command line given as words between blanks.
    [[nodiscard]] plan::Plan plan(const std::string& line) const;

    plan::Facts facts;
    plan::StockSummary stock;
    plan::Settings settings;
};

[[nodiscard]] qemu::Argv argv_of(const std::string& line);

/// " -object ... -numa node,memdev=ID" for a preallocated hugetlb memfd of `pages`.
[[nodiscard]] std::string cell(const std::string& id, std::uint64_t pages,
                               const std::string& more = "");

/// The same for a shared file in /huge, which is handed over.
[[nodiscard]] std::string shared_cell(const std::string& id, std::uint64_t pages,
                                      const std::string& more = "");

/// The one CPU of each vCPU, in order.
[[nodiscard]] std::vector<int> dedicated_cpus(const plan::Plan& plan);

/// A directory that stands in for /, and goes away with this object.
class TestTree {
public:
    TestTree();
    TestTree(const TestTree&) = delete;
    TestTree& operator=(const TestTree&) = delete;
    ~TestTree();

    void file(const std::string& path, const std::string& text) const;
    [[nodiscard]] prealloc::Sysroot root() const { return prealloc::Sysroot(directory_); }

private:
    std::string directory_;
};
