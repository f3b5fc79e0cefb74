#include "service/filler.hpp"

#include "plan/cpus/steps.hpp"
#include "plan/steps.hpp"
#include "prealloc/claims/cpu_claims.hpp"
#include "prealloc/system/error.hpp"
#include "service/loop.hpp"

#include <algorithm>
#include <memory>

namespace service {
namespace {

/// Workers on all of each node's CPUs, whatever the client is confined to.
prealloc::Crews choose_crews(const std::vector<prealloc::FillJob>& jobs, const Order* order) {
    plan::Facts facts;
    facts.host = prealloc::read_host();
    facts.claimed_cpus = prealloc::claimed_cpus();
    plan::Settings settings;
    if (order != nullptr) {
        facts.claimed_cpus = facts.claimed_cpus - order->own_cpus;
        settings.fill_cpus = order->fill_cpus;
        // A client may ask for fewer workers, but not make the service start thousands.
        settings.threads = std::min<unsigned>(order->threads, facts.host.online_cpus.size());
    }
    if (order == nullptr) {
        facts = plan::beside_running_guests(std::move(facts));
    }
    facts.host.self.cpu_mask = facts.host.self.allowed_cpus;
    prealloc::Crews crews;
    for (const auto& job : jobs) {
        for (const auto& [node, pages] : pages_of(job)) {
            if (!crews.contains(node)) {
                crews[node] = plan::crew_for(facts, settings, node);
            }
        }
    }
    return crews;
}

} // namespace

Task<> Filler::fill(std::vector<StockFile>& files, const Order* order) {
    std::vector<StockFile*> unready;
    std::vector<prealloc::FillJob> jobs;
    for (StockFile& file : files) {
        if (!file.is_ready) {
            unready.push_back(&file);
            jobs.emplace_back(file.layout).fd = stock_.open(file).file.get();
        }
    }
    if (jobs.empty()) {
        co_return;
    }
    is_stopped_ = false;
    // Never at low priority: a worker may be preempted while it has one of the kernel's few hugetlb
    // fault mutexes, and running guests' page faults then wait until it runs again.
    running_ = co_await on_worker(
        [&] { return std::make_unique<prealloc::Fill>(jobs, choose_crews(jobs, order)); });
    auto finishing = on_worker([&] { return running_->finish(); });
    co_await Until([&] { return finishing.is_done() || is_stopped_; });
    running_->stop();
    co_await finishing.ended();
    auto ended = std::move(running_);
    co_await on_worker([&] { ended.reset(); }); // unmapping terabytes takes a second
    std::vector<prealloc::PageCounts> seen;
    try {
        seen = finishing.get();
    } catch (const prealloc::Error&) { // its pages stay all the same
        std::ranges::for_each(unready, [&](StockFile* file) { stock_.recount(*file); });
        throw;
    }
    for (std::size_t index = 0; index < seen.size(); ++index) {
        stock_.recount(*unready[index], seen[index]);
    }
}

} // namespace service
