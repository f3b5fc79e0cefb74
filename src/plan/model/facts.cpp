#include "plan/model/facts.hpp"

namespace plan {

void Facts::count_memory(const StockSummary& stock, const prealloc::Owed& owed) {
    room = Room(host, memory_limits, paths, owed);
    ledger = Ledger(host, stock, owed);
    stock_nodes = stock.nodes;
    for (const auto& [name, path] : paths) {
        if (path.quota_pages || path.set_aside_pages > 0) {
            ledger.mounts[path.mount_point] = {path.quota_pages, path.quota_free_pages,
                                               has_run_short ? 0 : path.set_aside_pages};
        }
    }
    for (auto& [page_size, pool] : ledger.pools) {
        pool.overcommit = has_run_short ? 0 : pool.overcommit;
    }
}

IdSet vcpu_reach(const Inputs& inputs) {
    const prealloc::Host& host = inputs.facts.host;
    const prealloc::Confinement& self = host.self;
    // After a cpr-exec our mask is that of QEMU's main loop, which we kept off these CPUs.
    if (const IdSet& adopted = inputs.facts.adopted_cpus;
        inputs.settings.pin == PinMode::one_to_one &&
        adopted.size() >= inputs.guest.processors.at_start.size()) {
        return adopted;
    }
    if (inputs.guest.run_by_libvirt) {
        return host.online_cpus;
    }
    // isolcpus= takes CPUs out of every default mask. That is not an operator's narrowing.
    const bool is_default_mask = self.cpu_mask.includes(self.allowed_cpus - host.isolated_cpus);
    const PinMode mode = inputs.settings.pin;
    const bool widens = mode == PinMode::list || (mode == PinMode::one_to_one && is_default_mask);
    return widens ? self.allowed_cpus : self.cpu_mask;
}

} // namespace plan
