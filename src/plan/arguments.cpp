#include "plan/cpus/steps.hpp"
#include "plan/memory/steps.hpp"
#include "plan/model/task_limits.hpp"
#include "plan/steps.hpp"
#include "prealloc/system/descriptor.hpp"
#include "prealloc/system/error.hpp"
#include "qemu/qmp.hpp"

#include <algorithm>

namespace plan {
namespace {

using qemu::Backend;
using qemu::Edits;

void append(Edits& edits, const Edits& more) {
    edits.insert(edits.end(), more.begin(), more.end());
}

class Writer {
public:
    Writer(const Inputs& inputs, Plan& plan)
        : inputs_(inputs), plan_(plan),
          spare_threads_(
              prealloc::left_after(inputs.facts.restrictions.spare_threads,
                                   threads_under_load(inputs.guest) + most_helper_tasks)) {}

    void write() {
        for (BackendPlan& item : plan_.backends) {
            write_backend(item);
        }
        plan_.is_timed = can_be_timed();
        if (plan_.is_timed || plan_.pins_vcpus() || plan_.fills_in_place()) {
            plan_.monitor_fd = next_fd();
            // An object switches off the default monitor, so it is used only where that is off.
            changes_.config =
                qemu::monitor_config(plan_.monitor_fd, inputs_.facts.features.monitor_objects &&
                                                           inputs_.guest.line.has("nodefaults"));
        }
        auto [argv, files] = qemu::rewrite(inputs_.guest.line, changes_, [&] { return next_fd(); });
        plan_.argv = std::move(argv);
        plan_.files = std::move(files);
    }

private:
    [[nodiscard]] bool can_be_timed() const {
        const Restrictions& restrictions = inputs_.facts.restrictions;
        const bool prepares = std::ranges::any_of(
            plan_.backends, [](const BackendPlan& item) { return item.action != Action::leave; });
        // A script may close descriptors, as sudo does, and a time is not worth a failed start.
        const bool passes_descriptors = !restrictions.may_close_descriptors ||
                                        qemu::mentions(inputs_.guest.line, "chardev", "fd=");
        return (plan_.pins_vcpus() || (prepares && passes_descriptors && restrictions.may_fork)) &&
               why_no_companion(inputs_).empty();
    }

    int next_fd() {
        const auto& numbers = inputs_.facts.free_descriptors;
        if (used_fds_ == numbers.size()) {
            throw prealloc::Error("cannot pass QEMU a file: the limit on open files is too low");
        }
        return numbers[used_fds_++];
    }

    /// As many of `wanted` threads as are safe to ask of QEMU.
    std::uint64_t take_threads(std::uint64_t wanted) {
        constexpr std::uint64_t qemus_cap = 32; // for one backend
        const auto made = std::min(wanted, qemus_cap);
        const auto granted =
            std::min(made, prealloc::left_after(spare_threads_, plan_.added_threads));
        plan_.added_threads += granted;
        return granted == made ? wanted : granted;
    }

    void write_backend(BackendPlan& item) {
        const Backend& backend = item.backend;
        Edits edits;
        if (item.is_handed_over()) {
            edits = hand_over(item);
        } else if (item.moved_to_hugepages) {
            edits = as_huge_memfd(item);
        }
        // On old machine types, file and memfd blocks are named by path and RAM blocks are not.
        if (!edits.empty() && backend.type == Backend::Type::ram && backend.entry &&
            !backend.has_block_naming) {
            edits.push_back({qemu::block_naming_key, false});
        }
        if (item.is_in_place()) {
            edits.push_back({"prealloc", false});
        } else if (backend.prealloc != true && item.action == Action::delegate) {
            edits.push_back({"prealloc", true});
        }
        if (item.touch_policy || item.nodes_assigned) {
            const auto policy = item.touch_policy.value_or(item.binding);
            append(edits, {{"host-nodes", policy.nodes},
                           {"policy", std::string(prealloc::policy_name(policy.mode))}});
        }
        if (item.action == Action::delegate && !item.lacks_room) {
            append(edits, prealloc_threads(item));
        } else if (item.is_handed_over()) {
            append(edits, mapping_threads(item));
        }

        if (!edits.empty() && backend.entry) {
            changes_.objects[*backend.entry] = edits;
        } else if (!edits.empty()) {
            spell_out_implied_ram(backend, edits);
        }
    }

    Edits hand_over(BackendPlan& item) {
        item.fd = next_fd();
        Edits edits{{"mem-path", prealloc::descriptor_path(item.fd)}};
        // QEMU never closes the descriptor, so an unplugged DIMM would keep its pages.
        if (item.backend.use == Backend::Use::dimm) {
            edits.push_back({"discard-data", true});
        }
        return edits;
    }

    static Edits as_huge_memfd(const BackendPlan& item) {
        return {{"qom-type", std::string("memory-backend-memfd")},
                {"hugetlb", true},
                {"hugetlbsize", item.page_size},
                {"share", item.backend.share},
                {"mem-path"},
                {"align"},
                {"offset"},
                {"discard-data"},
                {"pmem"},
                {"readonly"},
                {"rom"}};
    }

    /// QEMU maps the filled pages with a thread per vCPU, at about a microsecond a page.
    Edits mapping_threads(const BackendPlan& item) {
        constexpr std::uint64_t worth_probing_qemu = 4096; // pages
        const auto cpus = inputs_.facts.host.self.cpu_mask.size();
        if (item.pages() < worth_probing_qemu || item.backend.has_prealloc_threads ||
            !item.backend.prealloc.value_or(false) ||
            inputs_.guest.processors.at_start.size() >= cpus ||
            !inputs_.facts.features.modern_backends) {
            return {};
        }
        return with_threads(cpus);
    }

    Edits with_threads(std::uint64_t wanted) {
        const auto threads = take_threads(wanted);
        if (threads == 0) {
            return {};
        }
        return {{"prealloc-threads", threads}};
    }

    Edits prealloc_threads(const BackendPlan& item) {
        const prealloc::Host& host = inputs_.facts.host;
        const IdSet nodes = fill_nodes_of(host, item);
        const IdSet cpus = fill_cpus_for(inputs_, nodes);

        Edits edits;
        if (!item.backend.has_prealloc_threads) {
            const std::uint64_t asked = inputs_.settings.threads * nodes.size();
            edits = with_threads(asked != 0 ? asked : std::max<std::uint64_t>(cpus.size(), 1));
        }
        // A context's thread does not survive the fork of -daemonize, and QEMU then waits for it.
        if (host.nodes.size() > 1 && inputs_.facts.features.thread_contexts &&
            !inputs_.guest.daemonizes && !item.backend.has_prealloc_context && !cpus.empty() &&
            inputs_.facts.restrictions.may_set_affinity && take_threads(1) == 1) {
            const std::string id = "qemu-prealloc-" + item.backend.id;
            changes_.leading.insert(
                changes_.leading.end(),
                {"-object", qemu::object_option({{"qom-type", std::string("thread-context")},
                                                 {"id", id},
                                                 {"cpu-affinity", cpus}})});
            edits.push_back({"prealloc-context", id});
        }
        return edits;
    }

    /// Replaces the RAM that `-m` and `-mem-path` imply by a backend that migrates like it.
    void spell_out_implied_ram(const Backend& backend, const Edits& edits) {
        const bool is_file = backend.type == Backend::Type::file;
        Edits properties{
            {"qom-type", std::string(is_file ? "memory-backend-file" : "memory-backend-ram")},
            {"id", backend.id},
            {"size", backend.size},
            {qemu::block_naming_key, false}};
        if (is_file) {
            properties.push_back({"mem-path", backend.mem_path});
        }
        if (backend.prealloc) {
            properties.push_back({"prealloc", *backend.prealloc});
        }
        append(properties, edits);
        changes_.dropped.emplace_back("mem-path");
        changes_.trailing.insert(changes_.trailing.end(),
                                 {"-object", qemu::object_option(properties), "-machine",
                                  "memory-backend=" + backend.id});
    }

    const Inputs& inputs_;
    Plan& plan_;
    std::uint64_t spare_threads_;
    qemu::Changes changes_;
    std::size_t used_fds_ = 0;
};

} // namespace

void write_arguments(const Inputs& inputs, Plan& plan) {
    Writer(inputs, plan).write();
}

} // namespace plan
