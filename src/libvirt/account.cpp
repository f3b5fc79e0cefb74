#include "libvirt/account.hpp"

#include "prealloc/system/child.hpp"
#include "prealloc/system/sysroot.hpp"
#include "prealloc/system/text.hpp"

#include <limits>

#include <grp.h>
#include <pwd.h>
#include <sys/wait.h>
#include <unistd.h>

namespace libvirt {
namespace {

std::optional<Account> account_of(const passwd* entry, bool is_libvirts) {
    if (entry == nullptr) {
        return std::nullopt;
    }
    return Account{entry->pw_name, entry->pw_uid, entry->pw_gid, is_libvirts};
}

} // namespace

std::optional<Account> libvirt_account() {
    std::vector<std::string> names{"libvirt-qemu", "qemu"};
    const std::string settings = prealloc::Sysroot().text_or_empty("/etc/libvirt/qemu.conf");
    for (const auto line : prealloc::split(settings, "\n")) {
        if (const auto words = prealloc::split(line, " \t=\"");
            words.size() > 1 && words[0] == "user") {
            names.emplace(names.begin(), words[1]);
        }
    }
    for (const auto& name : names) {
        const auto uid =
            name.starts_with('+') ? prealloc::parse_number(name.substr(1)) : std::nullopt;
        if (auto account = account_of(uid ? ::getpwuid(*uid) : ::getpwnam(name.c_str()), true)) {
            return account;
        }
    }
    return std::nullopt;
}

std::optional<Account> qemu_account(const std::string& named) {
    if (!named.empty()) {
        const auto number = prealloc::parse_number(named);
        const passwd* entry = ::getpwnam(named.c_str());
        if (entry == nullptr && number && *number < std::numeric_limits<uid_t>::max()) {
            const auto uid = static_cast<uid_t>(*number);
            entry = ::getpwuid(uid);
            if (entry == nullptr) { // as in a container, whose users the host does not list
                return Account{named, uid, uid, false};
            }
        }
        const std::string name = entry != nullptr ? entry->pw_name : "";
        return account_of(entry, name == "libvirt-qemu" || name == "qemu");
    }
    if (auto account = ::geteuid() == 0 ? libvirt_account() : std::nullopt) {
        return account;
    }
    return account_of(::getpwuid(::geteuid()), false)
        .value_or(Account{"this user", ::geteuid(), ::getegid(), false});
}

bool is_true_for(const Account& account, const std::function<bool()>& test) {
    return prealloc::try_in_child([&] {
               const bool became = ::initgroups(account.name.c_str(), account.gid) == 0 &&
                                   ::setgid(account.gid) == 0 && ::setuid(account.uid) == 0;
               return became && test() ? "yes" : "no";
           }) == "yes";
}

bool may_access(const Account& account, const std::string& path, int mode) {
    const auto test = [&] { return ::access(path.c_str(), mode) == 0; };
    return account.uid == ::geteuid() ? test() : is_true_for(account, test);
}

} // namespace libvirt
