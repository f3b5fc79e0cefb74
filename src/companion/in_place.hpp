#pragma once

#include "companion/qemu_process.hpp"
#include "companion/start.hpp"
#include "prealloc/fill.hpp"

#include <functional>

namespace companion {

using Strays = prealloc::ForeignMemory::Strays;

/// Hears the progress about fifty times a second. The fill stops if it returns false.
using CarryOn = std::function<bool(const prealloc::FillProgress&)>;

/// Fills the targets with the plan's crews, and enters in the outcome where their pages are. False
/// if it was stopped. Throws `prealloc::OutOfPages` if a backend must have hugepages that run
/// short, and `prealloc::Error` for all else.
bool fill_in_place(const Targets& targets, const QemuProcess& qemu, Start& start,
                   const CarryOn& carry_on, Strays strays);

} // namespace companion
