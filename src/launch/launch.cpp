#include "launch/launch.hpp"

#include "launch/preparation.hpp"
#include "launch/reading.hpp"
#include "launch/restrictions.hpp"
#include "launch/room.hpp"
#include "launch/syscall_filter.hpp"
#include "qemu/unreadable.hpp"

namespace launch {
namespace {

/// Passes the request's guest to `work`. If there is none to work on, returns why.
template <typename Work>
std::optional<std::string> with_guest(const Request& request, const Work& work) {
    if (!request.why_disabled.empty()) {
        return request.why_disabled;
    }
    try {
        work(read_guest(request.argv));
        return std::nullopt;
    } catch (const qemu::Unreadable& error) {
        return std::string("cannot read its command line: ") + error.what();
    } catch (const HiddenHost& error) {
        return error.what();
    }
}

plan::Plan fallback_plan(const Request& request, const std::string& why) {
    const bool drops_options = request.why_disabled.empty() && request.settings.changes_the_guest();
    return plan::unchanged_plan(
        request.argv, why + (drops_options ? "; the launcher's options are not applied" : ""));
}

Inheritance fall_back(const Request& request, const std::string& why, Outcome& outcome) {
    outcome.plan = fallback_plan(request, why);
    outcome.placement.clear();
    outcome.warm_bytes.reset();
    Inheritance inheritance;
    try {
        if (request.supplier != nullptr && !is_cpr_exec()) {
            inheritance.held = make_room_for(request.argv, *request.supplier);
        }
    } catch (const std::exception& error) {
        outcome.plan.warnings.push_back(error.what() +
                                        std::string("; its stock may hold pages that QEMU needs"));
    }
    return inheritance;
}

Inheritance prepare(const Request& request, Observer& observer, Outcome& outcome) {
    Inheritance inheritance;
    std::optional<std::string> why_unchanged;
    try {
        why_unchanged = with_guest(request, [&](const qemu::Guest& guest) {
            require_harmless_filter();
            const plan::Settings settings =
                is_cpr_exec() ? request.settings.only_pins() : request.settings;
            inheritance =
                Preparation(guest, settings, request.program, request.supplier, observer, outcome)
                    .run();
        });
        if (is_cpr_exec() && !outcome.plan.problems.empty()) {
            why_unchanged = outcome.plan.problems.back();
        }
    } catch (const std::exception& error) { // no fault of ours may stop a guest
        why_unchanged = error.what();
    }
    return why_unchanged ? fall_back(request, *why_unchanged, outcome) : std::move(inheritance);
}

} // namespace

void run(const Request& request, const ProcessState& state, Observer& observer) {
    if (qemu::is_query(request.argv)) {
        become(request.program, request.argv, {}, state);
    }
    Outcome outcome;
    Inheritance inheritance = prepare(request, observer, outcome);
    observer.settled(outcome);
    if (!outcome.plan.problems.empty()) {
        throw Refusal(outcome.plan.problems.back());
    }
    become(request.program, outcome.plan.argv, std::move(inheritance), state);
}

plan::Plan preview(const Request& request, const prealloc::Sysroot& root) {
    if (qemu::is_query(request.argv)) {
        return plan::unchanged_plan(request.argv, "it runs no guest");
    }
    plan::Plan plan;
    const auto why_unchanged = with_guest(request, [&](const qemu::Guest& guest) {
        plan =
            Planner(guest, request.settings, request.program, request.supplier, root).make_plan();
    });
    return why_unchanged ? fallback_plan(request, *why_unchanged) : plan;
}

} // namespace launch
