#include "survey/request.hpp"

#include "plan/make_plan.hpp"
#include "qemu/unreadable.hpp"
#include "survey/reading.hpp"

namespace survey {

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
        plan.warnings.back().addition += "; the launcher's options are not applied";
    }
    return plan;
}

} // namespace survey
