#include "launch/steps.hpp"
#include "launch/unchanged.hpp"
#include "output/refusal.hpp"
#include "survey/reading.hpp"

#include <cstdlib>
#include <exception>

namespace launch {
namespace {

/// Counts again, to say what is short and by how much. If nothing is, QEMU may yet start.
void refuse_if_short(Launch& launch, const std::string& why_cannot_grow) {
    survey::Survey& survey = *launch.prepared.survey;
    launch.prepared.backings.clear();
    launch.prepared.inheritance = {};
    launch.prepared.owed.reset();
    survey.count_pages();
    survey.facts().restrictions.why_cannot_grow = why_cannot_grow;
    launch.outcome = {survey.make_plan(), launch.outcome.phases};
    if (!launch.service.failure) {
        refuse_problems(launch);
    }
}

void rethrow_after_recount(Launch& launch, const std::exception_ptr& failure) {
    try {
        std::rethrow_exception(failure);
    } catch (const prealloc::CannotGrow& error) {
        refuse_if_short(launch, error.what());
        throw;
    } catch (const prealloc::OutOfPages&) {
        plan::Facts& facts = launch.prepared.survey->facts();
        facts.has_run_short = true;
        refuse_if_short(launch, std::string(facts.restrictions.why_cannot_grow));
        throw;
    }
}

/// Throws instead if the failure is to stop the start.
std::string reason_for(Launch& launch, const std::exception_ptr& failure) {
    try {
        rethrow_after_recount(launch, failure);
    } catch (const output::Refusal&) {
        throw;
    } catch (const prealloc::Error& error) {
        return error.what();
    } catch (const std::exception& error) {
        // No fault of ours may stop a guest, but a test must see it.
        if (std::getenv("QEMU_PREALLOC_STRICT") != nullptr) {
            throw output::Refusal(std::string("internal error: ") + error.what());
        }
        return error.what();
    }
    return {};
}

} // namespace

void fall_back(Launch& launch, const std::exception_ptr& failure) {
    const survey::Request& request = launch.request;
    const std::string why = reason_for(launch, failure);
    launch.prepared = {};
    report::Outcome outcome{survey::fallback_plan(request, why), launch.outcome.phases};
    Inheritance inheritance;
    try {
        launch.service.client.let_go();
        if (!survey::is_cpr_exec()) {
            inheritance.add(free_stock_for(request.argv, launch.service, [&](const auto& warning) {
                launch.report.warn(warning);
            }));
        }
        if (launch.service.failure) {
            throw prealloc::Error(*launch.service.failure);
        }
    } catch (const std::exception& error) {
        outcome.plan.warnings.push_back(
            plan::notice("{}; its stock may hold pages that QEMU needs", error.what()));
    }
    launch.report.settled(outcome);
    become(request.program, request.argv, std::move(inheritance), launch.inherited);
}

} // namespace launch
