// A launch has two ways to `exec`: with its plan carried out, or else with QEMU's own line.

#include "launch/launch.hpp"

#include "launch/reading.hpp"
#include "launch/restrictions.hpp"
#include "launch/steps.hpp"
#include "launch/syscall_filter.hpp"
#include "launch/unchanged.hpp"
#include "qemu/unreadable.hpp"

#include <cstdlib>

namespace launch {
namespace {

/// Throws `Unchanged` if there is no guest to work on.
qemu::Guest guest_of(const Request& request) {
    if (!request.why_disabled.empty()) {
        throw Unchanged(request.why_disabled);
    }
    try {
        return read_guest(request.argv);
    } catch (const qemu::Unreadable& error) {
        throw Unchanged(std::string("cannot read its command line: ") + error.what());
    }
}

plan::Plan fallback_plan(const Request& request, const std::string& why) {
    plan::Plan plan = plan::unchanged_plan(request.argv, why);
    if (request.why_disabled.empty() && request.settings.changes_the_guest()) {
        plan.warnings.back().sequel.push_back({plan::Kind::options_dropped});
    }
    return plan;
}

[[noreturn]] void start_as_planned(const Request& request, const ProcessState& state,
                                   ServiceSession& service, Reporter& reporter, Outcome& outcome) {
    const qemu::Guest guest = guest_of(request);
    require_harmless_filter(guest, request.settings);
    const plan::Settings settings = is_cpr_exec() ? request.settings.only_pins() : request.settings;
    Inheritance inheritance =
        Launch(guest, settings, request.program, service, reporter, outcome).run();
    service.client.let_go();
    const plan::Notices& problems = outcome.plan.problems;
    if (is_cpr_exec() && !problems.empty()) { // a refusal would end a running guest
        throw Unchanged(problems.back().line());
    }
    reporter.settled(outcome);
    if (!problems.empty()) {
        throw Refusal(problems.back().line());
    }
    become(request.program, outcome.plan.argv, std::move(inheritance), state);
}

[[noreturn]] void start_unchanged(const Request& request, const ProcessState& state,
                                  ServiceSession& service, Reporter& reporter, Outcome outcome) {
    Inheritance inheritance;
    try {
        service.client.let_go();
        if (!is_cpr_exec()) {
            inheritance.hold(make_room_for(request.argv, service, reporter));
        }
        if (service.failure) {
            throw prealloc::Error(*service.failure);
        }
    } catch (const std::exception& error) {
        outcome.plan.warnings.push_back({plan::Kind::stock_in_the_way, {error.what()}});
    }
    reporter.settled(outcome);
    become(request.program, request.argv, std::move(inheritance), state);
}

} // namespace

void run(const Request& request, const ProcessState& state, Reporter& reporter) {
    if (qemu::is_query(request.argv)) {
        become(request.program, request.argv, {}, state);
    }
    ServiceSession service(request.socket);
    Outcome outcome;
    std::string why;
    try {
        start_as_planned(request, state, service, reporter, outcome);
    } catch (const Refusal&) {
        throw;
    } catch (const prealloc::Error& error) {
        why = error.what();
    } catch (const std::exception& error) {
        // No fault of ours may stop a guest, but a test must see it.
        if (std::getenv("QEMU_PREALLOC_STRICT") != nullptr) {
            throw Refusal(std::string("internal error: ") + error.what());
        }
        why = error.what();
    }
    start_unchanged(request, state, service, reporter,
                    {fallback_plan(request, why), outcome.phases});
}

plan::Plan preview(const Request& request, const prealloc::Sysroot& root) {
    if (qemu::is_query(request.argv)) {
        return plan::unchanged_plan(request.argv, "it runs no guest");
    }
    try {
        ServiceSession service(request.socket);
        return Planner(guest_of(request), request.settings, request.program, &service, root)
            .make_plan();
    } catch (const Unchanged& why) {
        return fallback_plan(request, why.what());
    }
}

} // namespace launch
