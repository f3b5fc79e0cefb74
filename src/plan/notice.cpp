#include "plan/notice.hpp"

#include "prealloc/sizes.hpp"

#include <fmt/args.h>
#include <fmt/core.h>
#include <stdexcept>

namespace plan {
namespace {

struct Wording {
    std::string finding;
    std::string remedy = {};
};

Wording wording_of(Kind kind) {
    const std::string shortage = "{0}backend {1} needs {2} of {3} on {4}, but {5}";
    switch (kind) {
    // Settings that cannot be met
    case Kind::pin_cpus_unusable:
        return {"cannot pin to {0}: offline, absent or outside this process's cpuset",
                "choose from {1}"};
    case Kind::domain_cpus_unusable:
        return {"the domain is pinned to {0}: offline or absent", "choose from {1}"};

    case Kind::pin_cpu_repeated:
        return {"--pin names a CPU twice", "give each vCPU a CPU of its own, or use --pin numa"};
    case Kind::fill_cpus_unusable:
        return {"cannot fill from {0}: offline, absent or outside this process's cpuset",
                "give --fill-cpus some of {1}"};
    case Kind::host_nodes_unusable:
        return {"cannot use --host-nodes {0}: {1}", "choose from {2}"};
    case Kind::host_nodes_not_applied:
        return {"--host-nodes is not applied to {0}"};
    case Kind::binding_forbidden:
        return {"cannot use --host-nodes: this process may not call mbind, so QEMU could not bind "
                "its memory",
                "allow that in the seccomp filter (for a container, add CAP_SYS_NICE), or drop the "
                "option"};
    case Kind::binding_unnamed_ram:
        return {
            "cannot use --host-nodes: the guest's RAM cannot be named on this QEMU or machine type",
            "give it a backend with host-nodes"};
    case Kind::no_such_page_size:
        return {"cannot use --hugepages: {0}"};
    case Kind::moving_unnamed_ram:
        return {"cannot move the guest's RAM to hugepages: {0}"};
    case Kind::moving_odd_size:
        return {"cannot move backend {0} to hugepages: its {1} bytes are not a multiple of {2}",
                "round its size, or choose smaller pages"};
    case Kind::stays_ordinary:
        return {"backend {0} stays on ordinary pages: {1}"};
    case Kind::keeps_page_size:
        return {"backend {0} keeps its own pages of {1}: --hugepages moves only ordinary memory"};
    case Kind::ram_size_unknown:
        return {"cannot place the guest's RAM: its size is not known",
                "give it a backend with -machine memory-backend="};
    // Too few hugepages: {0} is what follows from it, {1} the backend, {2} the pages that it
    // needs, {3} their size, {4} the nodes, {5} the pages that are free
    case Kind::nodes_unusable:
        return {shortage + " to it: {6}", "{7}bind it to {8} instead"};
    case Kind::nodes_short:
        return {shortage + "{6}"};
    case Kind::pages_reserved:
        return {shortage + ", as other processes have reserved {6} host-wide"};
    case Kind::cgroup_short:
        return {shortage + " under the cgroup's limit of {6}", "raise it with 'echo {7} > {8}'"};
    case Kind::mount_short:
        return {shortage + " under the quota of {6} on the mount {7}",
                "mount it afresh with size={8}"};
    // Remedies for those, which follow on in the same line
    case Kind::add_pages:
        return {"; add {0} with '{1}', or use --grow-pool"};
    case Kind::add_pages_on_many_nodes:
        return {"; add {0} to the nodes' nr_hugepages, as 'plan --grow-pool' lists, or use "
                "--grow-pool"};
    case Kind::free_memory_first:
        return {", and there is too little free memory for --grow-pool or nr_hugepages to add {0}",
                "free {1} there, or make the guest smaller"};
    case Kind::reserve_at_boot:
        return {", and the pool cannot be grown: {0}",
                "have {1} more reserved, at boot if need be (hugepages=)"};
    case Kind::service_out_of_reach:
        return {"; or free what the service holds, with 'qemu-prealloc drain'"};
    case Kind::stop_the_service:
        return {"; a launch waits for a stalled service where that could help, and pages that the "
                "service holds come back when it stops"};
    // Memory
    case Kind::unreserved_short:
        return {"backend {0} has reserve=off and needs {1} pages of {2}, but {3}, so the guest "
                "fails when it asks for more",
                "enlarge the pool"};
    case Kind::miscounted:
        return {"the kernel's count of reserved pages of {0} is impossible, so the kernel alone "
                "decides whether they suffice"};
    case Kind::stock_out_of_reach:
        return {"it needs pages that the service holds, which plain QEMU cannot take",
                "first use 'qemu-prealloc enable' or 'drain'"};
    case Kind::order_matters:
        return {"it is refused if {0} starts first and takes its pages",
                "bind that one to other nodes with <numatune>, or start this one before it"};
    case Kind::away_from_vcpus:
        return {"its memory goes to {0}, but its vCPUs are pinned to {1}",
                "give the domain <numatune><memory nodeset='{2}'/></numatune>"};
    case Kind::spills:
        return {
            "backend {0} has policy={1} on {2}, which is short: {3} of its {4} pages go to {5}"};
    case Kind::ordinary_memory_short:
        return {"{0} {1} of ordinary memory on {2}, but {3} is free, of {4}",
                "give it more nodes, free some memory, or make it smaller"};
    case Kind::memory_limit_short:
        return {"{0} {1} of ordinary memory, but the cgroup's limit of {2} leaves {3}",
                "raise {4}, or make the guest smaller"};
    case Kind::tmpfs_short:
        return {"{0} {1} of ordinary memory, but the tmpfs {2} has a size of {3} and room for {4}, "
                "and the guest dies when that is full",
                "raise it with 'mount -o remount,size={5}M' on it"};
    case Kind::lock_limit_short:
        return {"{0} needs over {1} of locked memory, but RLIMIT_MEMLOCK is {2}",
                "raise it with 'ulimit -l unlimited' or LimitMEMLOCK=infinity"};
    case Kind::not_on_hugetlbfs:
        return {"backend {0} gets no hugepages: {1} is not on hugetlbfs",
                "mount one there, or use --hugepages"};
    case Kind::vhost_user_private_ram:
        return {"vhost-user needs shared guest RAM, but backend {0} is private",
                "use a memory-backend-memfd, or share=on"};
    case Kind::reporting_on_hugepages:
        return {"with --hugepages, free page reporting no longer returns the guest's freed memory "
                "to the host as ordinary memory",
                "turn one of the two off"};
    case Kind::growth_may_leak:
        return {
            "the pages that --grow-pool adds stay in the pool if the guest ends together with {0}",
            "run the service outside it to grow the pool, or lower nr_hugepages afterwards"};
    case Kind::placement_unverified:
        return {"the kernel will not say where the pages of backend {0} are, so their placement is "
                "not verified"};
    case Kind::misplaced:
        return {"the pages of backend {0} are not where they were planned: {1}"};
    case Kind::ran_short:
        return {"{0}, so QEMU is ended before the guest runs: another program has taken pages, or "
                "a limit such as a cgroup's or a tmpfs's was reached",
                "'qemu-prealloc plan' with the same line says what is short"};
    case Kind::fill_failed:
        return {"the fill has failed, so QEMU is ended before the guest runs: {0}",
                "with --no-handover, QEMU fills the memory itself"};
    case Kind::ended_unfilled:
        return {"QEMU ended before its memory was filled"};
    case Kind::left_unfilled:
        return {"{0}; no preallocation is asked for, so the guest starts without the rest"};
    case Kind::not_held:
        return {"QEMU did not map its memory as expected, so it was not held, and {0}",
                "use --no-handover with this QEMU"};
    case Kind::never_warm:
        return {"backend {0} cannot start warm, as only a shared file on hugetlbfs can be handed "
                "over",
                "{1}"};
    case Kind::not_filled_unasked:
        return {"--prealloc always is not applied: the guest's nodes or limits have too little "
                "free memory for all its RAM",
                "free some, or make the guest smaller"};
    case Kind::small_pages:
        return {"transparent huge pages are off for {0} of the guest's RAM, and {2}",
                "turn them on with '{1}'"};
    case Kind::private_memfd:
        return {"backend {0} is a private memfd, which gets no transparent huge pages, and {1}",
                "use memory-backend-ram, or take <source type='memfd'/> out of the domain"};

    // Devices
    case Kind::device_apart:
        return {"device {0} is on {1}, but {2}",
                "bind the memory with --host-nodes {3} or host-nodes={3},policy=bind, and let "
                "--pin numa have CPUs {4}"};
    case Kind::device_apart_in_domain:
        return {"device {0} is on {1}, but {2}",
                "give the domain <numatune><memory nodeset='{3}'/></numatune> and "
                "<vcpu cpuset='{4}'>, and keep any <vcpupin> within those"};
    // CPUs
    case Kind::fill_cramped:
        return {"<emulatorpin> or the domain's cpuset confines the fill to {0}, of {1}"};
    case Kind::fill_remote:
        return {"<emulatorpin> or the domain's cpuset has all pages of {0} zeroed from {1}"};
    case Kind::widen_emulatorpin:
        return {"; widen it to {0}"};
    case Kind::fill_confined:
        return {"; widen it, or set guest-group and let the service lift that: systemctl enable "
                "--now qemu-prealloc"};
    case Kind::fill_masked:
        return {"; set fill-cpus = \"all\" in the configuration"};
    case Kind::fill_unbound:
        return {"pages may be zeroed from other nodes' CPUs, which is slower: this process may not "
                "call sched_setaffinity"};
    case Kind::pin_list_short:
        return {"--pin lists {0} for {1} vCPUs", "name one for each"};
    case Kind::pin_cpus_taken:
        return {"cannot pin to {0}: dedicated to another guest", "that leaves {1}"};
    case Kind::pin_remote:
        return {"--pin puts {0} away from the memory on {1}"};
    case Kind::too_few_cpus:
        return {"--pin one-to-one needs {0} CPUs on {1}, but {2} are free: of {3} there, {4} are "
                "dedicated already{5} and {6} are outside the CPU mask",
                "use fewer vCPUs, other nodes or --pin numa"};
    case Kind::may_stay_unpinned:
        return {"vCPUs without a <vcpupin> may stay unpinned: "};
    case Kind::mask_misses_node:
        return {"not pinning {0}: the CPU mask has no CPU of {1}"};
    case Kind::vcpus_crowded:
        return {"{0} vCPUs will share {1}, next to their memory",
                "bind it to more nodes, or use --pin none"};
    case Kind::vcpus_pile_up:
        return {"the vCPUs will pile up on one CPU, as {0} are all isolated",
                "use --pin one-to-one"};
    case Kind::cannot_pin:
        return {"cannot pin the vCPUs: {0}", "use --pin none"};
    case Kind::not_pinning:
        return {"not pinning the vCPUs: {0}"};
    case Kind::claims_unavailable:
        return {"{0}; other guests may be given the same CPUs"};
    // The launch itself
    case Kind::unchanged:
        return {"starting QEMU unchanged: {0}"};
    case Kind::options_dropped:
        return {"; the launcher's options are not applied"};
    case Kind::configuration_doubt:
    case Kind::no_lock:
        return {"{0}"};
    case Kind::no_lock_for_qemu:
        return {"{0}; QEMU fills without the lock"};
    case Kind::service_lost:
        return {"{0}; going on without it"};
    case Kind::stock_in_the_way:
        return {"{0}; its stock may hold pages that QEMU needs"};
    case Kind::waiting_for_service:
        return {"{0}; its stock may hold the pages that this guest needs, so waiting up to {1} s "
                "for it"};
    }
    throw std::logic_error("a notice has no words");
}

struct ToWords {
    std::string operator()(std::uint64_t number) const { return std::to_string(number); }
    std::string operator()(Bytes bytes) const { return prealloc::format_size(bytes.count); }
    std::string operator()(const Counted& counted) const {
        return fmt::format("{} {}", counted.count, counted.count == 1 ? counted.one : counted.many);
    }
    std::string operator()(const Named& named) const {
        return prealloc::name_ids(named.noun, named.ids);
    }
    std::string operator()(const std::string& text) const { return text; }
};

std::string words_of(const Notice::Clause& notice) {
    fmt::dynamic_format_arg_store<fmt::format_context> words;
    for (const Notice::Value& value : notice.values) {
        words.push_back(std::visit(ToWords{}, value));
    }
    const auto [finding, remedy] = wording_of(notice.kind);
    return fmt::vformat(remedy.empty() ? finding : finding + "; " + remedy, words);
}

} // namespace

std::string Notice::line() const {
    std::string text = words_of({kind, values});
    for (const Clause& next : sequel) {
        text += words_of(next);
    }
    return text;
}

std::vector<std::string> lines_of(const Notices& notices) {
    std::vector<std::string> lines;
    lines.reserve(notices.size());
    for (const Notice& notice : notices) {
        lines.push_back(notice.line());
    }
    return lines;
}

} // namespace plan
