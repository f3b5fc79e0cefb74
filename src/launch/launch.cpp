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
    plan::Plan plan = plan::unchanged_plan(request.argv, why);
    if (request.why_disabled.empty() && request.settings.changes_the_guest()) {
        plan.warnings.back().sequel.push_back({plan::Kind::options_dropped});
    }
    return plan;
}

Inheritance fall_back(const Request& request, const std::string& why, ServiceSession& service,
                      Observer& observer, Outcome& outcome) {
    outcome = {fallback_plan(request, why), outcome.phases};
    Inheritance inheritance;
    try {
        service.client.let_go();
        inheritance.hold(is_cpr_exec() ? std::vector<prealloc::Descriptor>{}
                                       : make_room_for(request.argv, service, observer));
        if (service.failure) {
            outcome.plan.warnings.push_back(
                {plan::Kind::stock_in_the_way, {service.failure->what()}});
        }
    } catch (const std::exception& error) {
        outcome.plan.warnings.push_back({plan::Kind::stock_in_the_way, {error.what()}});
    }
    return inheritance;
}

Inheritance prepare(const Request& request, Observer& observer, Outcome& outcome) {
    ServiceSession service(request.socket);
    Inheritance inheritance;
    std::optional<std::string> why_unchanged;
    try {
        why_unchanged = with_guest(request, [&](const qemu::Guest& guest) {
            require_harmless_filter(guest, request.settings);
            const plan::Settings settings =
                is_cpr_exec() ? request.settings.only_pins() : request.settings;
            inheritance =
                Launch(guest, settings, request.program, service, observer, outcome).run();
        });
        if (is_cpr_exec() && !outcome.plan.problems.empty()) {
            why_unchanged = outcome.plan.problems.back().line();
        }
    } catch (const prealloc::Error& error) {
        why_unchanged = error.what();
    } catch (const std::exception& error) {
        // No fault of ours may stop a guest, but a test must see it.
        if (std::getenv("QEMU_PREALLOC_STRICT") != nullptr) {
            throw Refusal(std::string("internal error: ") + error.what());
        }
        why_unchanged = error.what();
    }
    return why_unchanged ? fall_back(request, *why_unchanged, service, observer, outcome)
                         : std::move(inheritance);
}

} // namespace

void run(const Request& request, const ProcessState& state, Observer& observer) {
    if (!qemu::is_query(request.argv)) {
        Outcome outcome;
        Inheritance inheritance = prepare(request, observer, outcome);
        observer.settled(outcome);
        if (!outcome.plan.problems.empty()) {
            throw Refusal(outcome.plan.problems.back().line());
        }
        become(request.program, outcome.plan.argv, std::move(inheritance), state);
        observer.settled(
            {fallback_plan(request, "a security policy forbids tracing QEMU"), outcome.phases});
    }
    become(request.program, request.argv, {}, state);
    std::terminate(); // it returns only to a launcher that was traced
}

plan::Plan preview(const Request& request, const prealloc::Sysroot& root) {
    if (qemu::is_query(request.argv)) {
        return plan::unchanged_plan(request.argv, "it runs no guest");
    }
    plan::Plan plan;
    ServiceSession service(request.socket);
    const auto why_unchanged = with_guest(request, [&](const qemu::Guest& guest) {
        plan = Planner(guest, request.settings, request.program, &service, root).make_plan();
    });
    return why_unchanged ? fallback_plan(request, *why_unchanged) : plan;
}

} // namespace launch
