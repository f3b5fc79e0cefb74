#pragma once

#include "prealloc/system/memory_policy.hpp"
#include "qemu/properties.hpp"

namespace qemu {

inline constexpr std::uint64_t backend_size_limit = std::uint64_t{1} << 52;
/// QEMU's `host-nodes` cannot name this node or a higher one.
inline constexpr int host_node_limit = 128;

/// A `memory-backend-*` object, written on the command line or implied by `-m`.
struct Backend {
    enum class Type { ram, file, memfd, shm, epc };
    enum class Use { none, boot_ram, dimm, device };

    std::string id;
    Type type = Type::ram;
    std::uint64_t size = 0;
    std::string mem_path;
    bool hugetlb = false;
    std::uint64_t hugetlb_size = 0; ///< 0 for the host's default
    std::uint64_t alignment = 0;    ///< 0 unless it is given
    bool share = false;
    bool reserve = true;
    std::optional<bool> prealloc; ///< with `-mem-prealloc` counted in; nothing if neither says
    prealloc::MemoryPolicy policy;
    bool has_prealloc_threads = false;
    bool has_prealloc_context = false;
    bool has_block_naming = false; ///< `x-use-canonical-path-for-ramblock-id` is given
    std::string special_property;  ///< a property that makes it other than plain RAM

    Use use = Use::none;
    std::string device;                        ///< the driver, for `Use::device`
    std::optional<std::uint64_t> plugged_size; ///< the part that a virtio-mem device starts with
    int guest_node = 0;
    /// Its index among the command line's entries; nothing for the machine's implied RAM.
    std::optional<std::size_t> entry;

    /// Where its file is made; empty if it has none, or a memfd.
    [[nodiscard]] std::string file_system_path() const {
        return type == Type::shm ? "/dev/shm" : mem_path;
    }
    [[nodiscard]] bool is_guest_ram() const { return use == Use::boot_ram || use == Use::dimm; }
};

inline constexpr const char* block_naming_key = "x-use-canonical-path-for-ramblock-id";

/// Nothing if the `-object` is not a memory backend. Throws `Unreadable`.
[[nodiscard]] std::optional<Backend> read_backend(const Properties& object);

} // namespace qemu
