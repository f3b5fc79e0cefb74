#include "ctl/bench/domain.hpp"

#include "prealloc/system/affinity.hpp"

namespace bench {
namespace {

using config::Words;

/// Those that bear on the time of a start. The benchmark grows the pools itself, and has a case of
/// its own for a background fill.
Words options_for(const plan::Settings& settings) {
    Words options;
    const auto add = [&](bool is_set, const Words& words) {
        options.insert(options.end(), words.begin(), is_set ? words.end() : words.begin());
    };
    add(settings.pin == plan::PinMode::none, {"--pin", "none"});
    add(settings.pin == plan::PinMode::one_to_one, {"--pin", "one-to-one"});
    add(settings.auto_nodes, {"--host-nodes", "auto"});
    add(!settings.host_nodes.empty(), {"--host-nodes", settings.host_nodes.to_string()});
    add(settings.hugepages != 0,
        {"--hugepages", std::to_string(settings.hugepages), "--grow-pool"});
    add(settings.threads != 0, {"--threads", std::to_string(settings.threads)});
    add(settings.fill_on_all_cpus, {"--fill-cpus", "all"});
    add(!settings.fill_cpus.empty(), {"--fill-cpus", settings.fill_cpus.to_string()});
    add(!settings.handover, {"--no-handover"});
    return options;
}

} // namespace

Words enter_domain(const std::vector<ctl::DomainSource>& sources,
                   const config::Arguments& arguments, StartSettings& settings) {
    if (arguments.has("size") || arguments.has("page-size")) {
        throw config::UsageError("give either a domain, or --size and --page-size");
    }
    const ctl::NamedDomain domain = ctl::read_domain(sources, arguments);
    const survey::Invocation& invocation = domain.invocation;
    settings.domain = domain.start.name;
    plan::Settings configured = invocation.request.settings;
    settings.must_fill = configured.always_preallocates;
    const plan::DomainLimits limits = configured.domain.value_or(plan::DomainLimits{});
    if (!limits.emulator_cpus.empty()) {
        settings.is_confined = !limits.emulator_cpus.includes(prealloc::get_affinity());
        prealloc::set_affinity(0, limits.emulator_cpus);
        // The stand-in's vCPUs have no <vcpupin> to take them off the emulator's CPUs.
        configured.pin = plan::PinMode::numa;
    }
    if (!limits.nodes.empty()) {
        prealloc::set_thread_policy({prealloc::Policy::bind, limits.nodes});
    }
    const Words options = options_for(configured);
    settings.with_options.insert(settings.with_options.begin(), options.begin(), options.end());
    Words argv = invocation.request.argv;
    argv.front() = survey::real_qemu(invocation.configuration, argv.front(), false);
    return argv;
}

} // namespace bench
