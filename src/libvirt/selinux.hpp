#pragma once

#include <optional>
#include <string>

/// SELinux through the kernel's own interfaces, so that a launch loads no library for it.
namespace libvirt::selinux {

/// As in tools/packaging/selinux/qemu_prealloc.cil.
inline constexpr const char* launcher_type = "qemu_prealloc_exec_t";

struct Label {
    std::string user;
    std::string role;
    std::string type;
    std::string range; ///< such as "s0:c1,c2"; empty under a policy without levels

    [[nodiscard]] static std::optional<Label> parse(std::string_view text);
    [[nodiscard]] std::string text() const;
    bool operator==(const Label&) const = default;
};

/// False also in a container, which is shown SELinux's file system read-only or not at all.
[[nodiscard]] bool is_enabled();
[[nodiscard]] bool is_enforcing();
/// Whether the loaded policy knows the label. Throws if the policy does not let us ask.
[[nodiscard]] bool is_valid(const Label& label);

/// These give nothing if there is no label, or it cannot be read.
[[nodiscard]] std::optional<Label> label_of_file(const std::string& path);
[[nodiscard]] std::optional<Label> label_of_peer(int socket);

/// Whether the policy keeps libvirt from starting the launcher at `path` as a guest's emulator.
[[nodiscard]] bool bars_from_guests(const std::string& path);

/// Labels our hugetlb file with the type that the peer's own would have, and the peer's categories.
/// Does nothing without SELinux. The caller must still own the file.
void label_for_peer(int file, int socket);

} // namespace libvirt::selinux
