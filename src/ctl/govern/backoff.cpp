#include "ctl/govern/backoff.hpp"

#include <algorithm>
#include <utility>

namespace govern {

void Backoff::count_step(bool at_impasse) {
    ++now_;
    impasse_ = at_impasse ? impasse_ + 1 : 0;
    if (trial_ends_ != 0 && now_ > trial_ends_) {
        trial_ends_ = 0;
        wait_ = 0;
    }
}

void Backoff::took(const prealloc::IdSet& core, const prealloc::IdSet& withheld, bool stood_out) {
    constexpr std::uint64_t growth = 4;
    const bool was_wrong = std::exchange(trial_ends_, 0) != 0;
    if (was_wrong) {
        wait_ = std::clamp(wait_ * growth, first_wait, longest_wait);
    } else if (stood_out) {
        wait_ = std::max(wait_, first_wait);
    }
    for (const int cpu : core) {
        records_[cpu] = {now_, now_ + (stood_out ? wait_ : 0), stood_out};
    }
    if (was_wrong) { // delay every core, or another would be tried at once
        for (const int cpu : withheld) {
            records_[cpu].due = now_ + wait_;
        }
    }
}

bool Backoff::is_due(const prealloc::IdSet& core) const {
    const auto record = records_.find(core.front());
    return record == records_.end() || record->second.due <= now_;
}

std::uint64_t Backoff::rank_of(const prealloc::IdSet& core) const {
    const auto record = records_.find(core.front());
    const bool is_suspect = record != records_.end() && (record->second.stood_out || impasse_ > 0);
    return is_suspect ? record->second.taken : 0;
}

bool Backoff::is_impasse_long() const {
    return impasse_ >= std::max(wait_, shortest_impasse);
}

} // namespace govern
