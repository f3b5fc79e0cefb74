// The steps of a launch, in the order that `main` takes them.
#pragma once

#include "launch/backing.hpp"
#include "launch/commands.hpp"
#include "launch/inheritance.hpp"
#include "prealloc/claims/owed_pages.hpp"
#include "prealloc/pool_lock.hpp"
#include "report/outcome.hpp"
#include "report/reporter.hpp"
#include "survey/request.hpp"
#include "survey/survey.hpp"

#include <exception>

namespace launch {

/// What the steps have taken so far. All of it is given up if QEMU is started unchanged.
struct Preparation {
    std::optional<survey::Survey> survey;
    prealloc::PoolLock lock;
    std::optional<prealloc::OwedPages> owed;
    std::vector<Backing> backings;
    Inheritance inheritance;
};

/// One start, as it passes from step to step.
struct Launch {
    explicit Launch(const Call& call) : report(call.arguments.rest, call.is_wrapper) {}

    ProcessState inherited;
    report::BeforeExec report;
    survey::Request request;
    survey::ServiceSession service{""};
    report::Outcome outcome;
    Preparation prepared;
};

/// Settles the options, and finds the real QEMU. If that is only being asked something, becomes it.
void read_settings(const Call& call, Launch& launch);
/// Reads the guest from its command line, and the facts that its plan depends on.
void survey_host(Launch& launch);
/// Counts the hugepages again, under the lock of each pool that the guest may use.
void lock_pools(Launch& launch);
/// Plans, and claims the plan's CPUs and ordinary RAM. Throws a `Refusal` for its problems.
void make_plan(Launch& launch);
void grow_pools(Launch& launch);
/// Gets files from the service, and has it free the other pages that the guest needs.
void take_stock(Launch& launch);
/// Fills the shared hugetlbfs files that the service has not supplied.
void fill_files(Launch& launch);
/// Lists the files that QEMU is to inherit.
void hand_over(Launch& launch);
void start_companion(Launch& launch);
[[noreturn]] void become_qemu(Launch& launch);

/// After a step has thrown `failure`: refuses if hugepages are certainly short, and otherwise gives
/// QEMU its own line.
[[noreturn]] void fall_back(Launch& launch, const std::exception_ptr& failure);
/// Throws a `Refusal` if the plan has problems.
void refuse_problems(Launch& launch);

} // namespace launch
