#include "doctor/checks.hpp"
#include "launch/program.hpp"
#include "prealloc/error.hpp"
#include "prealloc/text.hpp"
#include "service/client.hpp"

#include <fmt/core.h>
#include <grp.h>
#include <pwd.h>
#include <sys/wait.h>
#include <unistd.h>

namespace doctor {
namespace {

struct Account {
    std::string name;
    uid_t uid = 0;
    gid_t gid = 0;
    bool is_libvirts = false;
};

std::optional<Account> account_of(const passwd* entry, bool is_libvirts) {
    if (entry == nullptr) {
        return std::nullopt;
    }
    return Account{entry->pw_name, entry->pw_uid, entry->pw_gid, is_libvirts};
}

std::optional<Account> qemu_account(const std::string& named) {
    if (!named.empty()) {
        return account_of(::getpwnam(named.c_str()), named == "libvirt-qemu" || named == "qemu");
    }
    std::vector<std::string> names{"libvirt-qemu", "qemu"};
    const std::string settings = prealloc::Sysroot().text_or_empty("/etc/libvirt/qemu.conf");
    for (const auto line : prealloc::split(settings, "\n")) {
        if (const auto words = prealloc::split(line, " \t=\"");
            words.size() > 1 && words[0] == "user") {
            names.emplace(names.begin(), words[1]);
        }
    }
    for (const auto& name : ::geteuid() == 0 ? names : std::vector<std::string>{}) {
        if (auto account = account_of(::getpwnam(name.c_str()), true)) {
            return account;
        }
    }
    return account_of(::getpwuid(::geteuid()), false)
        .value_or(Account{"this user", ::geteuid(), ::getegid(), false});
}

/// Asks the kernel, in a child that has become that user.
bool may_access(const Account& account, const std::string& path, int mode) {
    if (account.uid == ::geteuid()) {
        return ::access(path.c_str(), mode) == 0;
    }
    const pid_t child = ::fork();
    if (child < 0) {
        prealloc::throw_errno("start a process");
    }
    if (child == 0) {
        const bool became = ::initgroups(account.name.c_str(), account.gid) == 0 &&
                            ::setgid(account.gid) == 0 && ::setuid(account.uid) == 0;
        ::_exit(became && ::access(path.c_str(), mode) == 0 ? 0 : 1);
    }
    int status = 1;
    ::waitpid(child, &status, 0);
    return status == 0;
}

/// The command that lets the user through, at the first place on the way that stops it.
std::string opening_command(const Account& account, const std::string& path, int mode) {
    for (auto slash = path.find('/', 1); slash != std::string::npos;
         slash = path.find('/', slash + 1)) {
        if (!may_access(account, path.substr(0, slash), X_OK)) {
            return fmt::format("chmod o+x '{}'", path.substr(0, slash));
        }
    }
    if ((mode & W_OK) != 0) {
        return fmt::format("chgrp {0} '{1}' && chmod g+rwx '{1}'", account.gid, path);
    }
    return fmt::format("chmod o+r{} '{}'", (mode & X_OK) != 0 ? "x" : "", path);
}

} // namespace

Findings check_permissions(const CheckContext& context) {
    const auto account = qemu_account(context.user);
    if (!account) {
        return {
            {"permissions", Level::problem, "there is no user " + context.user, "getent passwd"}};
    }
    if (account->uid != ::geteuid() && ::geteuid() != 0) {
        return {{"permissions", Level::warning, "only root can check as " + account->name,
                 "sudo qemu-prealloc doctor --user " + account->name}};
    }
    Findings findings;
    const auto need = [&](const std::string& path, int mode, Level level, std::string_view what) {
        if (!path.empty() && !may_access(*account, path, mode)) {
            findings.push_back({"permissions", level,
                                fmt::format("{} cannot {} {}", account->name, what, path),
                                opening_command(*account, path, mode)});
        }
    };
    need(context.launcher, X_OK, Level::problem, "run");
    try {
        need(context.real_qemu(launch::native_qemu_name()), X_OK, Level::problem, "run");
    } catch (const std::exception&) { // the check of QEMU says so
    }
    need(context.configuration.exists ? context.configuration.path : "", R_OK, Level::problem,
         "read");
    for (const auto& mount : context.host.mounts) {
        // libvirt makes each guest a directory of its own there.
        if (mount.type == "hugetlbfs") {
            need(mount.point, account->is_libvirts ? X_OK : W_OK | X_OK, Level::warning,
                 "make files under");
        }
    }
    if (findings.empty()) {
        findings.push_back(
            {"permissions", Level::ok, account->name + " can reach all that a launch needs"});
    }
    return findings;
}

Findings check_service(const CheckContext& context) {
    try {
        const auto stock = service::Client(context.socket).stock();
        if (!stock) {
            return {{"service", Level::ok, "not running, so every start is cold"}};
        }
        if (const auto account = qemu_account(context.user);
            account && ::geteuid() == 0 && !may_access(*account, context.socket, W_OK)) {
            return {{"service", Level::warning,
                     account->name +
                         " may not use the service; name its group as guest-group under [service]",
                     "editor /etc/qemu-prealloc/config.toml && systemctl restart qemu-prealloc"}};
        }
        return {{"service", Level::ok,
                 fmt::format("answers at {}; files in stock: {}", context.socket, stock->size())}};
    } catch (const prealloc::Error& error) {
        return {{"service", Level::warning, error.what(),
                 error.code() == EACCES ? "sudo qemu-prealloc doctor"
                                        : "systemctl restart qemu-prealloc"}};
    }
}

} // namespace doctor
