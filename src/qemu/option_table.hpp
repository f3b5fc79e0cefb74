#pragma once

#include <string_view>

namespace qemu {

enum class Arity { flag, value, unknown };

/// Whether QEMU's option `name`, without its dashes, takes a value.
[[nodiscard]] Arity arity_of(std::string_view name);

/// True for `qemu-system-*`, `qemu-kvm` and `kvm`, with or without a directory.
[[nodiscard]] bool is_named_like_qemu(std::string_view program);

/// True if the program has `qemu` or `kvm` anywhere in its name, as a site's script or link may.
[[nodiscard]] bool hints_at_qemu(std::string_view program);

} // namespace qemu
