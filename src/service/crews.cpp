#include "service/crews.hpp"

#include "launch/pool_keeper.hpp"
#include "plan/node_choice.hpp"
#include "plan/steps.hpp"
#include "prealloc/cpu_claims.hpp"

#include <fmt/core.h>

namespace service {
namespace {

plan::Facts whole_host() {
    plan::Facts facts;
    facts.host = prealloc::read_host();
    facts.host.self.cpu_mask = facts.host.self.allowed_cpus;
    facts.claimed_cpus = prealloc::claimed_cpus();
    return facts;
}

prealloc::Crews crews_of(const std::vector<prealloc::FillJob>& jobs, const plan::Facts& facts,
                         const plan::Settings& settings) {
    prealloc::Crews crews;
    for (const auto& job : jobs) {
        for (const auto& extent : job.extents) {
            if (!crews.contains(extent.node)) {
                crews[extent.node] = plan::crew_for(facts, settings, extent.node);
            }
        }
    }
    return crews;
}

} // namespace

prealloc::Crews order_crews(const launch::Order& order) {
    plan::Facts facts = whole_host();
    facts.claimed_cpus = facts.claimed_cpus - order.own_cpus;
    plan::Settings settings;
    settings.fill_cpus = order.fill_cpus;
    // A client may ask for fewer workers, but not make the service start thousands.
    settings.threads = std::min<unsigned>(order.threads, facts.host.online_cpus.size());
    return crews_of(order.files, facts, settings);
}

prealloc::Crews staging_crews(const std::vector<prealloc::FillJob>& jobs) {
    plan::Facts facts = whole_host();
    prealloc::Confinement& self = facts.host.self;
    self.cpu_mask = self.allowed_cpus = self.allowed_cpus.avoiding(facts.claimed_cpus);
    return crews_of(jobs, facts, {});
}

Lifeline grow_within_reason(const prealloc::PoolCounts& growth, const prealloc::PoolLock& lock) {
    try {
        const prealloc::Host host = prealloc::read_host();
        for (const auto& [id, pages] : growth) {
            if (!host.pools.contains(id.page_size) ||
                pages > plan::count_on(plan::growth_room(host, id.page_size), id.node)) {
                throw prealloc::Error(fmt::format("node {} has too little free memory", id.node));
            }
        }
        return std::make_shared<prealloc::Descriptor>(
            launch::grow_pools(growth, const_cast<prealloc::PoolLock&>(lock)));
    } catch (const prealloc::Error& error) {
        throw launch::CannotGrow(error.what());
    }
}

} // namespace service
