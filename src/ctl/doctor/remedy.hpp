#pragma once

#include <string>
#include <vector>

namespace doctor {

/// The commands that `doctor` may print. remedy.cpp has their words, and a test runs each.
enum class Cure {
    edit_configuration,
    upgrade_kernel,
    install_qemu,
    match_pool,
    reserve_pages,
    mount_hugetlbfs,
    lift_cgroup_limit,
    check_as_root,
    open_directory,
    open_to_group,
    open_file,
    admit_guests,
    start_service,
    restart_service,
    stop_keeping_warm,
    drain_stock,
    lower_ptrace_scope,
    allow_ptrace,
    install_drop_in,
    include_drop_in,
    load_policy_module,
    restore_label,
    start_service_afresh,
    replace_service,
    touch_wrapper,
    enable_domains,
    edit_domain,
};

struct Remedy {
    Cure cure;
    std::vector<std::string> words = {}; ///< each is quoted for the shell if it needs that
    std::vector<std::string> more = {};  ///< added at the end, likewise

    [[nodiscard]] std::string command() const;
};

/// Installs this host's QEMU, or puts it back.
[[nodiscard]] Remedy qemu_remedy();

} // namespace doctor
