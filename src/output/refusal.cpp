#include "output/refusal.hpp"

#include "output/text.hpp"

namespace output {

int exit_status_of(const std::function<int()>& work) {
    try {
        return work();
    } catch (const Refusal& refusal) {
        say(refusal.what());
        return refusal.status();
    } catch (const std::exception& error) {
        say(error.what());
        return status_refused;
    }
}

} // namespace output
