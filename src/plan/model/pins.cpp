#include "plan/model/pins.hpp"

#include <algorithm>

namespace plan {

const IdSet& PinRules::home_of(int guest_node) const {
    const auto found = homes.find(guest_node);
    return found == homes.end() ? other_home : found->second;
}

bool PinRules::changes_masks(const Pins& pins) const {
    return mode == PinMode::one_to_one || mode == PinMode::list ||
           std::any_of(pins.vcpus.begin(), pins.vcpus.end(),
                       [&](const auto& pin) { return pin.second != inherited_mask; });
}

} // namespace plan
