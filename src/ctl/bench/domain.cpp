#include "ctl/bench/domain.hpp"

#include "ctl/domains/running.hpp"
#include "ctl/status/wrapped.hpp"
#include "libvirt/wrapper.hpp"
#include "prealloc/host.hpp"
#include "prealloc/system/affinity.hpp"
#include "prealloc/system/process.hpp"

namespace bench {
namespace {

using config::Words;

/// The launcher's options that affect the time of a start. The benchmark grows the pools itself,
/// and has a case of its own for a background fill.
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

/// This process, and so every case, takes on the CPUs and nodes of `limits`.
void enter(const plan::DomainLimits& limits, const survey::Invocation& invocation,
           StartSettings& settings) {
    plan::Settings configured = invocation.request.settings;
    settings.must_fill = configured.always_preallocates;
    settings.fills_in_background = configured.background_fill;
    settings.is_turned_off = !invocation.choices.enabled;
    if (!limits.emulator_cpus.empty()) {
        prealloc::set_affinity(0, limits.emulator_cpus);
        // The stand-in's vCPUs have no <vcpupin> to take them off the emulator's CPUs.
        configured.pin = plan::PinMode::numa;
    }
    if (!limits.nodes.empty()) {
        prealloc::set_thread_policy({prealloc::Policy::bind, limits.nodes});
    }
    const Words options = options_for(configured);
    settings.with_options.insert(settings.with_options.begin(), options.begin(), options.end());
}

/// Only what is narrower than our own confinement.
plan::DomainLimits limits_of_process(int pid) {
    const prealloc::Confinement ours = prealloc::read_host().self;
    const prealloc::ProcessStatus status(prealloc::process_directory(pid));
    const auto narrowed = [&](const std::string& field, const prealloc::IdSet& own) {
        return status.ids(field).includes(own) ? prealloc::IdSet{} : status.ids(field) & own;
    };
    plan::DomainLimits limits;
    limits.emulator_cpus = narrowed("Cpus_allowed_list", ours.cpu_mask);
    limits.nodes = narrowed("Mems_allowed_list", ours.allowed_nodes);
    return limits;
}

Words line_with_real_qemu(const survey::Invocation& invocation) {
    Words argv = invocation.request.argv;
    argv.front() = survey::real_qemu(invocation.configuration, argv.front(), false);
    return argv;
}

} // namespace

Words enter_domain(const std::vector<ctl::DomainSource>& sources,
                   const config::Arguments& arguments, StartSettings& settings) {
    if (arguments.has("size") || arguments.has("page-size")) {
        throw config::UsageError("give either a domain, or --size and --page-size");
    }
    const auto named = ctl::read_domain_or_running(sources, arguments);
    if (const auto* running = std::get_if<ctl::RunningQemu>(&named)) {
        settings.is_wrapped =
            status::examine_with_records({running->process}).front().is_wrapped == true;
        enter(limits_of_process(running->process.pid), running->invocation, settings);
        return line_with_real_qemu(running->invocation);
    }
    const auto& domain = std::get<ctl::NamedDomain>(named);
    const plan::DomainLimits limits =
        domain.invocation.request.settings.domain.value_or(plan::DomainLimits{});
    settings.domain = domain.start.name;
    settings.is_wrapped = libvirt::is_wrapped(domain.start.argv.front());
    settings.is_confined =
        !limits.emulator_cpus.empty() && !limits.emulator_cpus.includes(prealloc::get_affinity());
    enter(limits, domain.invocation, settings);
    return line_with_real_qemu(domain.invocation);
}

} // namespace bench
