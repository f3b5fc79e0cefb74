#pragma once

#include <cstdint>
#include <string_view>

namespace qemu {

/// What a family of machine types has in common, whatever the version and the vendor.
struct Board {
    /// What `core-id` means in `-numa cpu` and in a CPU's `-device`.
    enum class CoreId { within_its_parent, first_vcpu, vcpu };
    /// Where vCPUs go if `-numa` places none: sockets or vCPUs in turn, or one run of them a node.
    enum class Spread { sockets, vcpus, runs };

    std::string_view ram_id = {}; ///< empty for a machine that we do not know
    std::uint64_t ram_size = 0;
    CoreId core_id = CoreId::within_its_parent;
    Spread spread = Spread::sockets;
    std::uint64_t vcpus = 1; ///< without `-smp`
};

/// The board behind `type`, which is empty for the program's default. `virt` is a different board
/// in each architecture, and only the program's name says which that is.
[[nodiscard]] Board board_of(std::string_view program, std::string_view type);

/// `type` without the `+pveN` that Proxmox appends.
[[nodiscard]] std::string_view without_revision(std::string_view type);

/// True if `type` keeps the behaviour of a QEMU older than `major.minor`, which is at most 6.2.
[[nodiscard]] bool predates(std::string_view type, std::uint64_t major, std::uint64_t minor);

} // namespace qemu
