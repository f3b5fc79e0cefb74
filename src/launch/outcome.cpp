#include "launch/outcome.hpp"

#include "output/text.hpp"

#include <algorithm>

namespace launch {

int exit_status_of(const std::function<int()>& work) {
    try {
        return work();
    } catch (const Refusal& refusal) {
        output::say(refusal.what());
        return refusal.status();
    } catch (const std::exception& error) {
        output::say(error.what());
        return status_refused;
    }
}

void Phases::end(const std::string& phase) {
    const auto now = std::chrono::steady_clock::now();
    auto entry = std::find_if(spent_.begin(), spent_.end(),
                              [&](const auto& each) { return each.first == phase; });
    if (entry == spent_.end()) {
        entry = spent_.emplace(entry, phase, 0);
    }
    entry->second += std::chrono::duration<double, std::milli>(now - since_).count();
    since_ = now;
}

double Phases::milliseconds(const std::string& phase) const {
    const auto entry = std::find_if(spent_.begin(), spent_.end(),
                                    [&](const auto& each) { return each.first == phase; });
    return entry == spent_.end() ? 0 : entry->second;
}

} // namespace launch
