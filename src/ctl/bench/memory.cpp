#include "ctl/bench/memory.hpp"

#include "ctl/bench/interrupts.hpp"
#include "ctl/bench/kernels.hpp"
#include "ctl/bench/temporary_pages.hpp"
#include "plan/cpus/steps.hpp"
#include "plan/memory/allocation.hpp"
#include "plan/steps.hpp"
#include "prealloc/claims/cpu_claims.hpp"
#include "prealloc/huge_file.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/sizes.hpp"

#include <algorithm>
#include <chrono>

#include <fmt/core.h>
#include <fmt/format.h>

namespace bench {
namespace {

using prealloc::Crew;

/// Fills a new file on `node`, and notes the rate.
prealloc::Descriptor fill_file(const MemorySettings& settings, int node, const Crew& crew,
                               Samples& rates) {
    prealloc::Descriptor file = prealloc::create_huge_memfd(settings.page_size, settings.size);
    const auto pages = settings.size / settings.page_size;
    const auto start = std::chrono::steady_clock::now();
    prealloc::Fill fill(
        {{file.get(), settings.size, settings.page_size, {{node, 0, pages, 1}}, {}}},
        {{node, crew}});
    while (!fill.wait_for(std::chrono::milliseconds(100))) {
        check_interrupt();
    }
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    if (fill.finish().at(0) != prealloc::PageCounts{{node, pages}}) {
        throw prealloc::Error(
            fmt::format("the kernel does not confirm that the pages are on node {}", node));
    }
    rates.push_back(static_cast<double>(settings.size) / prealloc::GiB / took.count());
    return file;
}

prealloc::PoolCounts growth_for(const prealloc::Host& host, const MemorySettings& settings) {
    prealloc::PoolCounts pages;
    for (const int node : host.self.allowed_nodes) {
        pages[{settings.page_size, node}] = settings.size / settings.page_size;
    }
    plan::Ledger ledger(host);
    ledger.pools.at(settings.page_size).overcommit = 0; // it would be timed with the zeroing
    const auto allocation =
        plan::allocate_pages(ledger, host, plan::exact_demands(pages), plan::Growth::allowed);
    if (const auto index = allocation.first_short()) {
        throw prealloc::Error(fmt::format("node {} has no room for {}; choose a smaller --size",
                                          allocation.grants[*index].shortage->nodes.front(),
                                          prealloc::format_size(settings.size)));
    }
    return allocation.growth;
}

Crew crew_on(const plan::Facts& facts, int node, unsigned workers = 0) {
    plan::Settings settings;
    settings.threads = workers;
    return plan::crew_for(facts, settings, node);
}

MemoryResults blank_results(const plan::Facts& facts) {
    const prealloc::Host& host = facts.host;
    const prealloc::IdSet cpu_nodes = host.nodes_with(host.self.allowed_cpus);
    MemoryResults results;
    for (const int cpu_node : cpu_nodes) {
        for (const int memory_node : host.self.allowed_nodes) {
            results.pairs.push_back({cpu_node, memory_node, {}, {}, {}});
        }
    }
    const int node = host.by_distance(cpu_nodes, host.self.allowed_nodes).at(0);
    const unsigned all = crew_on(facts, node).workers;
    for (unsigned workers = 1; workers < 2 * all; workers *= 2) {
        results.scaling.push_back({node, std::min(workers, all), {}});
    }
    return results;
}

} // namespace

MemoryResults measure_memory(const prealloc::Host& host, const MemorySettings& settings,
                             const std::function<void(unsigned)>& on_round) {
    plan::Facts facts;
    facts.host = host;
    facts.host.cores = prealloc::read_cores({}, host.online_cpus);
    facts.claimed_cpus = prealloc::claimed_cpus();
    const TemporaryPages pages(growth_for(host, settings));

    MemoryResults results = blank_results(facts);
    on_round(0);
    for (const int node : host.self.allowed_nodes) {
        Samples warm_up;
        fill_file(settings, node, crew_on(facts, node), warm_up);
    }
    for (unsigned round = 1; round <= settings.runs; ++round) {
        on_round(round);
        for (PairResult& pair : results.pairs) {
            const Crew crew = crew_on(facts, pair.cpu_node);
            const auto file = fill_file(settings, pair.memory_node, crew, pair.zero_gib_s);
            const prealloc::Mapping mapping(file.get(), settings.size, settings.page_size, false);
            pair.triad_gb_s.push_back(
                triad_gb_per_second(mapping.page(0), settings.size, crew.cpus));
            pair.latency_ns.push_back(
                latency_nanoseconds(mapping.page(0), settings.size, crew.cpus.front()));
            check_interrupt();
        }
        for (ScalingResult& point : results.scaling) {
            fill_file(settings, point.node, crew_on(facts, point.node, point.workers),
                      point.zero_gib_s);
        }
    }
    return results;
}

} // namespace bench
