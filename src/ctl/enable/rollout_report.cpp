#include "ctl/enable/rollout_report.hpp"

#include "output/text.hpp"

#include <fmt/core.h>

namespace ctl {
namespace {

std::string switch_line(const Switch& each, const Rollout& rollout) {
    using Result = Switch::Result;
    const char* copy = each.copy == libvirt::Copy::definition ? "definition" : "managed save";
    switch (each.result) {
    case Result::changed:
        return fmt::format("{} {} from {} to {}", copy,
                           rollout.is_dry_run ? "would change" : "changed", each.from, each.to);
    case Result::as_wanted:
        return fmt::format("{} already names {}", copy, each.from);
    case Result::left_alone:
        return fmt::format("{} left alone: {}", copy, each.reason);
    case Result::failed:
        break;
    }
    return fmt::format("{} not changed: {}", copy, each.reason);
}

} // namespace

std::string rollout_text(const libvirt::Domain& domain, const Switched& switched,
                         const Rollout& rollout) {
    std::string text;
    const auto add = [&](const std::string& line) {
        text += output::printable(domain.name + ": " + line) + "\n";
    };
    if (!domain.is_persistent()) {
        add(fmt::format("left alone: it is transient, and runs {}; change <emulator> wherever it "
                        "is created",
                        domain.running_emulator));
    }
    for (const Switch& each : switched.switches) {
        add(switch_line(each, rollout));
    }
    if (switched.needs_restart) {
        add(fmt::format("needs a restart: it keeps {} until it is shut down and started again",
                        domain.running_emulator));
    }
    for (const std::string& snapshot : switched.snapshots) {
        add(fmt::format("not reached: snapshot '{}' names {}, and a revert brings that back; run "
                        "this again after one, or use 'virsh snapshot-edit'",
                        snapshot, rollout.wraps ? "plain QEMU" : "the wrapper"));
    }
    return text;
}

} // namespace ctl
