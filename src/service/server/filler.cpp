#include "service/server/filler.hpp"

#include "plan/steps.hpp"
#include "prealloc/cpu_claims.hpp"

namespace service {
namespace {

/// Workers on all of each node's CPUs, whatever the client is confined to.
prealloc::Crews choose_crews(const std::vector<prealloc::FillJob>& jobs,
                             const launch::Order* order) {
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
    if (order == nullptr || (order->in_background && order->fill_cpus.empty())) {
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

Task<> Filler::fill(std::vector<StockFile>& files, const launch::Order* order,
                    std::function<bool()> should_stop) {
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
    std::vector<prealloc::PageCounts> seen(jobs.size());
    const Task<> work = on_worker([&] { seen = run(jobs, choose_crews(jobs, order)); });
    co_await Until([&] { return work.is_done() || should_stop(); });
    stop();
    co_await Until([&] { return work.is_done(); });
    for (std::size_t index = 0; index < seen.size(); ++index) {
        stock_.recount(*unready[index], seen[index]);
    }
    work.result();
}

std::vector<prealloc::PageCounts> Filler::run(const std::vector<prealloc::FillJob>& jobs,
                                              const prealloc::Crews& crews) {
    // Never at low priority: a worker that is preempted holds one of the kernel's few hugetlb
    // fault mutexes, and running guests' page faults wait until it runs again.
    prealloc::Fill fill(jobs, crews, prealloc::Priority::normal);
    std::unique_lock lock(mutex_);
    running_ = &fill;
    if (is_stopped_) {
        fill.stop();
    }
    lock.unlock();
    while (!fill.wait_for(std::chrono::hours(1))) {
    }
    lock.lock();
    running_ = nullptr;
    lock.unlock();
    return fill.finish();
}

void Filler::stop() {
    const std::scoped_lock lock(mutex_);
    is_stopped_ = true;
    if (running_ != nullptr) {
        running_->stop();
    }
}

prealloc::FillProgress Filler::progress() {
    const std::scoped_lock lock(mutex_);
    return running_ != nullptr ? running_->progress() : prealloc::FillProgress{};
}

} // namespace service
