#include "libvirt/limits.hpp"

#include "prealloc/system/error.hpp"
#include "prealloc/system/text.hpp"

namespace libvirt {

using prealloc::IdSet;

IdSet parse_set(const std::string& text) {
    std::string compact = text;
    std::erase_if(compact, [](char letter) { return letter == ' ' || letter == '\t'; });
    IdSet ids;
    for (const std::string_view part : prealloc::split(compact, ",")) {
        const bool excludes = part.starts_with('^');
        const auto listed = IdSet::parse(part.substr(excludes ? 1 : 0));
        if (!listed) {
            throw prealloc::Error("'" + text + "' is not a set of CPUs or nodes, such as 0-3,^2");
        }
        ids = excludes ? ids - *listed : ids | *listed;
    }
    return ids;
}

plan::DomainLimits limits_of(const Start& start) {
    plan::DomainLimits limits;
    limits.runs_as_root = start.runs_as_root;
    limits.emulator_cpus = parse_set(start.emulator_cpus);
    limits.vcpu_cpus = parse_set(start.vcpu_cpus);
    for (const auto& [vcpu, cpus] : start.vcpu_pins) {
        limits.vcpu_pins[vcpu] = parse_set(cpus);
    }
    const IdSet nodes = parse_set(start.memory_nodes);
    if (nodes.empty()) {
        return limits;
    }
    if (start.memory_mode == "preferred") {
        limits.policy = {prealloc::Policy::preferred, nodes};
    } else if (start.memory_mode == "interleave") {
        limits.policy = {prealloc::Policy::interleave, nodes};
    } else { // strict, which is the default, and restrictive become the cpuset's nodes
        limits.nodes = nodes;
        for (const std::string& cell : start.cell_nodes) {
            limits.nodes |= parse_set(cell);
        }
    }
    return limits;
}

} // namespace libvirt
