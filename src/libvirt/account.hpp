#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>

namespace libvirt {

struct Account {
    std::string name;
    uid_t uid = 0;
    gid_t gid = 0;
    bool is_libvirts = false;
};

/// The user that libvirt runs QEMU as; nothing on a host without one.
[[nodiscard]] std::optional<Account> libvirt_account();

/// Who runs QEMU: the named user, else for root libvirt's, else ourselves. Nothing if the named
/// user does not exist.
[[nodiscard]] std::optional<Account> qemu_account(const std::string& named);

/// Runs `test` in a child that has become that user. An exception counts as false.
[[nodiscard]] bool is_true_for(const Account& account, const std::function<bool()>& test);

[[nodiscard]] bool may_access(const Account& account, const std::string& path, int mode);

} // namespace libvirt
