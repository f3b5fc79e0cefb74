#include "libvirt/selinux.hpp"

#include "prealloc/system/descriptor.hpp"
#include "prealloc/system/error.hpp"
#include "prealloc/system/sysroot.hpp"
#include "prealloc/system/text.hpp"

#include <cerrno>

#include <fcntl.h>
#include <fmt/core.h>
#include <fmt/format.h>
#include <linux/limits.h>
#include <sys/socket.h>
#include <sys/xattr.h>
#include <unistd.h>

namespace libvirt::selinux {
namespace {

constexpr const char* label_attribute = "security.selinux";

/// The kernel answers on the descriptor that the question was written to.
std::string ask_policy(const std::string& subject, const std::string& question) {
    const std::string path = "/sys/fs/selinux/" + subject;
    const auto file = prealloc::Descriptor::open(path, O_RDWR);
    prealloc::write_all(file.get(), path, question);
    return prealloc::read_all(file.get(), path, XATTR_SIZE_MAX);
}

std::string type_of_new_file(const Label& creator, const Label& file_system) {
    const auto file_class = prealloc::Sysroot().number("/sys/fs/selinux/class/file/index");
    const std::string question =
        fmt::format("{} {} {}", creator.text(), file_system.text(), file_class.value_or(0));
    return Label::parse(ask_policy("create", question)).value_or(file_system).type;
}

} // namespace

std::optional<Label> Label::parse(std::string_view text) {
    text = text.substr(0, text.find('\0'));
    const auto fields = prealloc::split(text, ":");
    if (fields.size() < 3) {
        return std::nullopt;
    }
    return Label{std::string(fields[0]), std::string(fields[1]), std::string(fields[2]),
                 fields.size() > 3 ? std::string(fields[3].begin(), text.end()) : ""};
}

std::string Label::text() const {
    return fmt::format("{}:{}:{}{}{}", user, role, type, range.empty() ? "" : ":", range);
}

bool is_enabled() {
    return ::access("/sys/fs/selinux/create", W_OK) == 0 || errno == EACCES;
}

bool is_enforcing() {
    return prealloc::Sysroot().text_or_empty("/sys/fs/selinux/enforce") != "0";
}

bool is_valid(const Label& label) {
    try {
        return !ask_policy("context", label.text()).empty();
    } catch (const prealloc::Error& error) {
        if (error.code() != EINVAL) {
            throw;
        }
        return false;
    }
}

std::optional<Label> label_of_file(const std::string& path) {
    std::string text(XATTR_SIZE_MAX, '\0');
    const bool is_read = ::getxattr(path.c_str(), label_attribute, text.data(), text.size()) > 0;
    return is_read ? Label::parse(text) : std::nullopt;
}

std::optional<Label> label_of_peer(int socket) {
    std::string text(XATTR_SIZE_MAX, '\0');
    socklen_t length = text.size();
    const bool is_read = ::getsockopt(socket, SOL_SOCKET, SO_PEERSEC, text.data(), &length) == 0;
    return is_read ? Label::parse(text) : std::nullopt;
}

bool bars_from_guests(const std::string& path) {
    const auto label = is_enabled() && is_enforcing() ? label_of_file(path) : std::nullopt;
    // An operator may have given it QEMU's own label.
    return label && label->type != launcher_type && label->type != "qemu_exec_t";
}

void label_for_peer(int file, int socket) {
    const auto peer = is_enabled() ? label_of_peer(socket) : std::nullopt;
    if (!peer) { // or no policy is loaded
        return;
    }
    const auto present = label_of_file(prealloc::descriptor_path(file));
    if (!present) {
        prealloc::throw_errno("read the SELinux label of", "a stock file");
    }
    Label wanted = *present;
    wanted.type = "hugetlbfs_t";
    wanted.type = type_of_new_file(*peer, wanted);
    // The policy is not asked for this: Red Hat's would answer with the file system's level.
    wanted.range = peer->range.substr(0, peer->range.find('-'));
    if (const std::string text = wanted.text();
        wanted != *present &&
        ::fsetxattr(file, label_attribute, text.c_str(), text.size() + 1, 0) != 0) {
        prealloc::throw_errno("give a file the SELinux label", text);
    }
}

} // namespace libvirt::selinux
