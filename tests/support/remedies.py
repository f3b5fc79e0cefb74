"""The remedies that a user is to be given, with {} for each value. A test names the one that it
runs, and gets its values only if that is what was printed. test_remedies.py in the system suite
looks for those that no test names."""
import re

DOCTOR = {
    "edit_configuration": "editor {}",
    "upgrade_kernel": "apt-get install linux-image-$(dpkg --print-architecture) && reboot",
    "install_qemu": "apt-get install --reinstall {}",
    "match_pool": "echo {} > {}/nr_hugepages",
    "reserve_pages": "sysctl -w vm.nr_hugepages={}",
    "mount_hugetlbfs": "mkdir -p {} && mount -t hugetlbfs -o pagesize={} none {}",
    "lift_cgroup_limit": "echo {} > {}",
    "allow_huge_pages": "echo {} > {}",
    "check_as_root": "sudo qemu-prealloc doctor",
    "open_directory": "chmod o+x {}",
    "open_to_group": "chgrp {} {} && chmod g+rwx {}",
    "open_file": "chmod o+r{} {}",
    "admit_guests": "editor {} && systemctl restart qemu-prealloc",
    "start_service": "systemctl enable --now qemu-prealloc",
    "restart_service": "systemctl restart qemu-prealloc",
    "stop_keeping_warm": (
        "editor {} && systemctl restart qemu-prealloc && qemu-prealloc drain --socket {}"
    ),
    "drain_stock": "qemu-prealloc drain --socket {}",
    "lower_ptrace_scope": "sysctl -w kernel.yama.ptrace_scope=1",
    "allow_ptrace": "setsebool -P deny_ptrace off",
    "install_drop_in": "install -D -m 644 {}/share/qemu-prealloc/apparmor {}",
    "include_drop_in": "echo {} >> {}",
    "load_policy_module": "semodule -X 200 -i {}/share/selinux/packages/qemu_prealloc.cil",
    "restore_label": "restorecon -F {}",
    "start_service_afresh": "systemctl stop qemu-prealloc && systemctl start qemu-prealloc",
    "replace_service": "kill {} && tail --pid {} -f /dev/null && systemctl start qemu-prealloc",
    "touch_wrapper": "touch {}",
    "enable_domains": "qemu-prealloc enable",
    "edit_domain": "virsh edit --domain {}",
}
# Each ends a warning or a refusal, after a semicolon.
NOTICES = {
    "pin_cpus_unusable": "choose from {}",
    "domain_cpus_unusable": "choose from {}",
    "pin_cpu_repeated": "give each vCPU a CPU of its own, or use --pin numa",
    "fill_cpus_unusable": "give --fill-cpus some of {}",
    "host_nodes_unusable": "choose from {}",
    "binding_forbidden": (
        "allow that in the seccomp filter (for a container, add CAP_SYS_NICE), or drop the option"
    ),
    "binding_unnamed_ram": "give it a backend with host-nodes",
    "moving_odd_size": "round its size, or choose smaller pages",
    "ram_size_unknown": "give it a backend with -machine memory-backend=",
    "nodes_unusable": "{}bind it to {} instead",
    "cgroup_short": "raise it with 'echo {} > {}'",
    "mount_short": "mount it afresh with size={}",
    "add_pages": "add {} with '{}', or use --grow-pool",
    "add_pages_on_many_nodes": (
        "add {} to the nodes' nr_hugepages, as 'plan --grow-pool' lists, or use --grow-pool"
    ),
    "free_memory_first": "free {} there, or make the guest smaller",
    "reserve_at_boot": "have {} more reserved, at boot if need be (hugepages=)",
    "service_out_of_reach": "or free what the service holds, with 'qemu-prealloc drain'",
    "unreserved_short": "enlarge the pool",
    "stock_out_of_reach": "first use 'qemu-prealloc enable' or 'drain'",
    "order_matters": "bind that one to other nodes with <numatune>, or start this one before it",
    "ordinary_memory_short": "give it more nodes, free some memory, or make it smaller",
    "memory_limit_short": "raise it to {} with 'echo {} > {}'",
    "tmpfs_short": "raise it with 'mount -o remount,size={}M' on it",
    "lock_limit_short": "raise it with 'ulimit -l unlimited' or LimitMEMLOCK=infinity",
    "not_on_hugetlbfs": "mount one there, or use --hugepages",
    "vhost_user_private_ram": "use a memory-backend-memfd, or share=on",
    "reporting_on_hugepages": "turn one of the two off",
    "growth_may_leak": (
        "run the service outside it to grow the pool, or lower nr_hugepages afterwards"
    ),
    "ran_short": "'qemu-prealloc plan' with the same line says what is short",
    "never_warm": "{}",
    "small_pages": "turn them on with '{}'",
    "private_memfd": "use memory-backend-ram, or take <source> out of the domain's <memoryBacking>",
    "device_needs_option": "use --host-nodes {}",
    "device_needs_numactl": "start it under numactl --membind {}",
    "device_needs_cpuset": "add node {} to its cgroup's cpuset.mems",
    "device_needs_binding": "give backend {} host-nodes={},policy=bind",
    "device_needs_cpus": "let {} run on CPUs {}",
    "device_needs_both": "give backend {} host-nodes={},policy=bind, and let {} run on CPUs {}",
    "device_needs_expander": "put the device behind an expander bus with numa_node={}",
    "widen_emulatorpin": "widen it to {}",
    "fill_confined": (
        "widen it, or set guest-group and let the service lift that: systemctl enable "
        "--now qemu-prealloc"
    ),
    "fill_masked": 'set fill-cpus = "all" in the configuration',
    "pin_list_short": "name one for each",
    "pin_cpus_taken": "that leaves {}",
    "too_few_cpus": "use fewer vCPUs, other nodes or --pin numa",
    "vcpus_crowded": "bind it to more nodes, or use --pin none",
    "vcpus_pile_up": "use --pin one-to-one",
    "cannot_pin": "use --pin none",
}


def pattern(template):
    return "(.*)".join(map(re.escape, template.split("{}")))


def doctors(name, findings):
    """The command of the first finding that has this remedy."""
    commands = [finding["remedy"] for finding in findings]
    matching = [each for each in commands if re.fullmatch(pattern(DOCTOR[name]) + "( .*)?", each)]
    assert matching, findings
    return matching[0]


def launchers(name, said):
    """The values in this remedy, such as its command."""
    match = re.search(f"; {pattern(NOTICES[name])}$", said, re.M)
    assert match, said
    return match.groups()
