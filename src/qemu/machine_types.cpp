#include "qemu/machine_types.hpp"

#include "prealloc/system/sizes.hpp"
#include "prealloc/system/text.hpp"
#include "qemu/option_table.hpp"

#include <array>

namespace qemu {
namespace {

using prealloc::MiB;
using CoreId = Board::CoreId;
using Spread = Board::Spread;
using Release = std::pair<std::uint64_t, std::uint64_t>;

#if defined(__x86_64__)
constexpr std::string_view host_target = "x86_64";
#elif defined(__aarch64__)
constexpr std::string_view host_target = "aarch64";
#elif defined(__powerpc64__)
constexpr std::string_view host_target = "ppc64";
#elif defined(__s390x__)
constexpr std::string_view host_target = "s390x";
#elif defined(__riscv)
constexpr std::string_view host_target = "riscv64";
#elif defined(__loongarch64)
constexpr std::string_view host_target = "loongarch64";
#else
constexpr std::string_view host_target = "";
#endif

struct Family {
    std::string_view name;   ///< a type is this, or this and a dash and a version
    std::string_view target; ///< how the target's name begins; empty if the type alone tells
    Board board;
};

constexpr Board pc_board{"pc.ram", 128 * MiB};
constexpr Board arm_virt_board{"mach-virt.ram", 128 * MiB};
constexpr std::array families{
    Family{"pc", "", pc_board},
    Family{"q35", "", pc_board},
    Family{"isapc", "", pc_board},
    Family{"ubuntu", "x86_64", pc_board},
    Family{"ubuntu", "i386", pc_board},
    Family{"ubuntu-q35", "", pc_board},
    Family{"microvm", "", {"microvm.ram", 128 * MiB}},
    Family{"virt", "aarch64", arm_virt_board},
    Family{"virt", "arm", arm_virt_board},
    Family{"sbsa-ref", "", {"sbsa-ref.ram", 1024 * MiB, CoreId::vcpu, Spread::vcpus, 4}},
    Family{"pseries", "", {"ppc_spapr.ram", 512 * MiB, CoreId::first_vcpu}},
    Family{"s390-ccw-virtio", "", {"s390.ram", 128 * MiB, CoreId::vcpu}},
    Family{"virt", "riscv", {"riscv_virt_board.ram", 128 * MiB, CoreId::vcpu, Spread::runs}},
    Family{"spike", "", {"riscv.spike.ram", 128 * MiB, CoreId::vcpu, Spread::runs}},
    Family{
        "virt", "loongarch64", {"loongarch.ram", 0}}, // its default size differs between releases
};

std::string_view target_of(std::string_view program) {
    constexpr std::string_view prefix = "qemu-system-";
    const auto name = prealloc::base_name(program);
    if (name.starts_with(prefix)) {
        return name.substr(prefix.size());
    }
    // kvm and qemu-kvm emulate the host. Any other program may be a script that adds a -machine.
    return hints_at_qemu(name) ? host_target : "";
}

std::string_view default_type(std::string_view target) {
    // Debian has a build for microvm. Arm has no default but in Red Hat's build.
    constexpr std::array<std::pair<std::string_view, std::string_view>, 8> defaults{
        {{"x86_64-microvm", "microvm"},
         {"x86_64", "pc"},
         {"i386", "pc"},
         {"aarch64", "virt"},
         {"ppc64", "pseries"},
         {"s390x", "s390-ccw-virtio"},
         {"riscv", "spike"},
         {"loongarch64", "virt"}}};
    for (const auto& [start, type] : defaults) {
        if (target.starts_with(start)) {
            return type;
        }
    }
    return {};
}

std::optional<Release> dotted_release(std::string_view word) {
    const auto parts = prealloc::split(word, ".");
    const auto major = parts.size() > 1 ? prealloc::parse_number(parts[0]) : std::nullopt;
    const auto minor = parts.size() > 1 ? prealloc::parse_number(parts[1]) : std::nullopt;
    return major && minor ? std::optional(Release{*major, *minor}) : std::nullopt;
}

/// The QEMU release that a word of a type stands for. Vendors' names are known up to 6.1, and
/// those before 5.0 all count as 4.2, since no rule of ours tells them apart.
std::optional<Release> release_named(std::string_view word) {
    if (word.starts_with("rhel")) {
        const auto rhel = dotted_release(word.substr(4));
        if (!rhel || *rhel >= Release{8, 6}) {
            return std::nullopt;
        }
        return *rhel <= Release{8, 2} ? Release{4, 2} : Release{6, 0};
    }
    const std::string padded = " " + std::string(word) + " ";
    if (prealloc::contains(" trusty utopic vivid wily xenial yakkety zesty artful bionic cosmic"
                           " disco eoan focal ",
                           padded)) {
        return Release{4, 2};
    }
    return prealloc::contains(" groovy hirsute impish ", padded) ? Release{6, 0}
                                                                 : dotted_release(word);
}

} // namespace

Board board_of(std::string_view program, std::string_view type) {
    const auto target = target_of(program);
    type = type.empty() ? default_type(target) : type;
    for (const Family& family : families) {
        if (target.starts_with(family.target) && type.starts_with(family.name) &&
            (type.size() == family.name.size() || type[family.name.size()] == '-')) {
            return family.board;
        }
    }
    return {};
}

std::string_view without_revision(std::string_view type) {
    return type.substr(0, type.find("+pve"));
}

bool predates(std::string_view type, std::uint64_t major, std::uint64_t minor) {
    for (const auto word : prealloc::split(type, "-")) {
        if (const auto release = release_named(word)) {
            return *release < Release{major, minor};
        }
    }
    return false;
}

} // namespace qemu
