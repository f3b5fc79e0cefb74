#pragma once

#include "launch/outcome.hpp"
#include "launch/qemu_process.hpp"

namespace launch {

/// A backend, and where QEMU has mapped it.
struct Target {
    const plan::BackendPlan* item = nullptr;
    std::uint64_t address = 0;
};

/// Hears the progress ten times a second, or in the background a hundred. The fill stops if it
/// returns false.
using CarryOn = std::function<bool(const prealloc::FillProgress&)>;

/// Fills the targets with the crews of the outcome's plan, and enters where their pages are. False
/// if it was stopped. Throws if pages run short for a backend that must have them.
bool fill_in_place(const std::vector<Target>& targets, const QemuProcess& qemu,
                   const prealloc::Host& host, Outcome& outcome, const CarryOn& carry_on);

} // namespace launch
