// The note is named after the domain's UUID. A line has a vCPU's index, or "all" for those without
// a line, and then a list of CPUs.
#include "survey/noted_pins.hpp"

#include "prealloc/system/sysroot.hpp"

namespace survey {

plan::VcpuPins read_noted_pins(const qemu::Guest& guest) {
    plan::VcpuPins pins;
    const qemu::Entry* uuid = guest.line.find("uuid");
    if (uuid == nullptr || prealloc::contains(uuid->value, "/")) {
        return pins;
    }
    const std::string text = prealloc::Sysroot().text_or_empty("/run/qemu-prealloc-pins/" +
                                                               prealloc::lower_case(uuid->value));
    for (const auto line : prealloc::split(text, "\n")) {
        const auto words = prealloc::split(line, " ");
        const auto cpus = words.size() == 2 ? prealloc::IdSet::parse(words[1]) : std::nullopt;
        if (cpus && words[0] == "all") {
            pins.vcpu_cpus = *cpus;
        } else if (const auto vcpu = cpus ? prealloc::parse_number(words[0]) : std::nullopt) {
            pins.vcpu_pins[static_cast<int>(*vcpu)] = *cpus;
        }
    }
    return pins;
}

} // namespace survey
