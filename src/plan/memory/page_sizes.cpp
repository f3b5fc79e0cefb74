#include "plan/memory/steps.hpp"
#include "plan/model/task_limits.hpp"

#include <fmt/format.h>

namespace plan {
namespace {

using qemu::Backend;

/// From this much RAM on, small pages cost a start seconds.
constexpr std::uint64_t large_guest_bytes = 8 * prealloc::GiB;

/// Why some RAM has small pages, and what to do about it.
struct WhySmall {
    std::string why;
    std::string remedy;
    std::string command = {};
    bool is_said_at_starts = true; ///< and not only by `plan` and `doctor`

    bool operator<(const WhySmall& other) const { return why < other.why; }
};

WhySmall cured_by(std::string why, const std::string& value, const std::string& file,
                  bool is_said_at_starts) {
    const std::string command = fmt::format("echo {} > {}", value, file);
    return {std::move(why), fmt::format("turn them on with '{}'", command), command,
            is_said_at_starts};
}

/// QEMU aligns only anonymous RAM, and a file that it is told to.
bool gets_huge_pages_unaided(const Facts& facts, const Plan& plan, const Backend& backend) {
    const prealloc::TransparentPages& host = facts.transparent_pages;
    if (backend.type == Backend::Type::ram) {
        return backend.share ? host.come_to_shared : host.turned_off_in.empty();
    }
    return backend.type == Backend::Type::file && backend.share && !host.are_denied_to_shared &&
           facts.paths.at(backend.mem_path).has_huge_option &&
           backend.alignment >= plan.transparent_page_size();
}

/// A collapse would copy them, and charge this guest's cgroup for what another has paid for.
bool has_pages_already(const Facts& facts, const Backend& backend) {
    return backend.type == Backend::Type::file &&
           facts.paths.at(backend.mem_path).present_bytes > 0;
}

/// Before QEMU 10.0, shared anonymous RAM has no file that we could map for ourselves.
const char* promise_of_huge_pages(const Facts& facts, const Backend& backend) {
    return backend.type == Backend::Type::ram && !facts.restrictions.may_advise_others
               ? ", in transparent huge pages only with CAP_SYS_NICE or from QEMU 10.0"
               : " in transparent huge pages";
}

std::optional<WhySmall> cause_for_shared(const Inputs& inputs, const BackendPlan& item) {
    const prealloc::TransparentPages& host = inputs.facts.transparent_pages;
    if (host.are_denied_to_shared) { // which may well be meant
        return cured_by("shmem_enabled is deny", "never", prealloc::shared_pages_file, false);
    }
    if (!host.can_collapse) {
        return WhySmall{"shared RAM gets huge ones only from Linux 6.1", "upgrade the kernel", "",
                        false};
    }
    if (!item.preallocates && why_not_in_place(inputs).empty()) {
        return WhySmall{"shared RAM gets huge ones only when it is filled",
                        inputs.guest.run_by_libvirt
                            ? "set prealloc = \"always\" for it"
                            : "use --prealloc always, or set prealloc = \"always\" for it",
                        "", false};
    }
    // Lack of room has its own warning, and --no-handover is deliberate.
    if (item.lacks_room || !inputs.settings.handover) {
        return std::nullopt;
    }
    return WhySmall{"shared RAM gets huge ones only when it is filled in place", item.reason, "",
                    false};
}

std::optional<WhySmall> cause_of_small_pages(const Inputs& inputs, const BackendPlan& item) {
    const Backend& backend = item.backend;
    if (backend.type != Backend::Type::ram && !backend.share) { // each write copies one small page
        return WhySmall{
            fmt::format("backend {} is a private {}", backend.id,
                        backend.type == Backend::Type::memfd ? "memfd" : "file"),
            "use memory-backend-ram, or take <source> out of the domain's <memoryBacking>"};
    }
    if (const std::string& file = inputs.facts.transparent_pages.turned_off_in; !file.empty()) {
        return cured_by("transparent huge pages are off", "madvise", file, true);
    }
    return cause_for_shared(inputs, item);
}

} // namespace

void choose_page_sizes(const Inputs& inputs, Plan& plan) {
    const prealloc::TransparentPages& host = inputs.facts.transparent_pages;
    const bool may_collapse =
        host.can_collapse && host.turned_off_in.empty() && !host.are_denied_to_shared;
    std::map<WhySmall, std::uint64_t> small_bytes;
    for (BackendPlan& item : plan.backends) {
        const Backend& backend = item.backend;
        if (item.page_size != 0 || !item.is_host_ram ||
            gets_huge_pages_unaided(inputs.facts, plan, backend)) {
            continue;
        }
        item.is_aligned = may_collapse && backend.share && item.is_in_place();
        item.is_collapsed = item.is_aligned && !has_pages_already(inputs.facts, backend);
        item.has_small_pages = !item.is_aligned;
        item.reason += item.is_collapsed ? promise_of_huge_pages(inputs.facts, backend) : "";
        const auto cause = item.has_small_pages && backend.is_guest_ram()
                               ? cause_of_small_pages(inputs, item)
                               : std::nullopt;
        if (cause &&
            (inputs.settings.is_forecast || (cause->is_said_at_starts && item.is_resident))) {
            small_bytes[*cause] += backend.size;
        }
    }
    for (const auto& [cause, bytes] : small_bytes) {
        if (bytes >= large_guest_bytes) {
            Notice& warning = plan.warnings.emplace_back(
                notice(Kind::small_pages,
                       "{} of the guest's RAM gets small pages, which take several times as "
                       "long to fill and are slower to use: {}; {}",
                       prealloc::format_size(bytes), cause.why, cause.remedy));
            warning.command = cause.command;
        }
    }
}

} // namespace plan
