#include "launch/qemu_process.hpp"

#include "launch/child.hpp"
#include "prealloc/error.hpp"
#include "prealloc/sysroot.hpp"
#include "prealloc/text.hpp"

#include <fmt/core.h>

#include <cerrno>

namespace launch {
namespace {

using prealloc::Sysroot;

/// A task's id in each PID namespace, from that of /proc down to its own.
std::vector<pid_t> ids_in(const std::string& status) {
    std::vector<pid_t> ids;
    for (const auto id : prealloc::split(prealloc::labelled_value(status, "NSpid:"), "\t")) {
        ids.push_back(static_cast<pid_t>(prealloc::parse_number(id).value_or(0)));
    }
    return ids;
}

} // namespace

QemuProcess::QemuProcess(pid_t pid) : pid_(pid), directory_(fmt::format("/proc/{}", pid)) {
    if (const auto own = ids_in(Sysroot().text_or_empty("/proc/self/status")); own.size() > 1) {
        own_level_ = own.size() - 1;
        const prealloc::Descriptor process = watch_process(pid);
        const auto info = fmt::format("/proc/self/fdinfo/{}", process.get());
        directory_ = fmt::format("/proc/{}",
                                 prealloc::labelled_number(Sysroot().text_or_empty(info), "Pid:"));
    }
    if (status().empty()) {
        throw prealloc::Error("cannot read " + directory_ + "/status", ESRCH);
    }
}

std::string QemuProcess::status() const {
    return Sysroot().text_or_empty(directory_ + "/status");
}

std::map<pid_t, pid_t> QemuProcess::threads() const {
    const bool has_one_id = ids_in(status()).size() <= 1;
    std::map<pid_t, pid_t> threads;
    for (const auto id : Sysroot().numbered(directory_ + "/task", "")) {
        const auto ids =
            has_one_id
                ? std::vector{static_cast<pid_t>(id)}
                : ids_in(Sysroot().text_or_empty(fmt::format("{}/task/{}/status", directory_, id)));
        if (own_level_ < ids.size()) {
            threads[ids.back()] = ids[own_level_];
        }
    }
    return threads;
}

bool QemuProcess::is_init() const {
    const auto ids = ids_in(status());
    return !ids.empty() && ids.back() == 1;
}

} // namespace launch
