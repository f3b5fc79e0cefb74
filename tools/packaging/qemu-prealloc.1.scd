qemu-prealloc(1)

# NAME

qemu-prealloc - start QEMU with its hugepages filled in parallel and its vCPUs pinned

# SYNOPSIS

*qemu-prealloc* [*run*] [_OPTIONS_] [*--*] _QEMU_ [_ARGS_...]

*qemu-prealloc* _COMMAND_ [_OPTIONS_]

# DESCRIPTION

Reads the memory backends from QEMU's command line, fills their hugepages from
CPUs of the matching NUMA nodes, and becomes QEMU. What it cannot read or
improve reaches QEMU unchanged.

Started through a link named _qemu-system-\*_, _qemu-kvm_ or _kvm_, it is a
wrapper: every argument is QEMU's, and its settings come from
*qemu-prealloc.conf*(5).

Guests that migrate with *x-ignore-shared* need *--no-handover*, or they lose
their RAM. So do those whose RAM must be in QEMU's core dumps.

# COMMANDS

Each has its own *--help*.

*run*
	Prepare the memory and become QEMU. This is the default.

*plan* [*--json*] [*--sysroot* _DIR_]
	Show what *run* would do, and change nothing.

*status* [*--json* | *--prometheus*] [*--watch*] [*--sample* _SECONDS_] [*--sysroot* _DIR_] [_GUEST_ | _PID_]
	Show the pools, and every QEMU's pages, vCPUs and steal time.

*doctor* [*--json*] [*--user* _NAME_]
	Check the host, and give the command that mends each finding.

*serve* [*--group* _NAME_] [*--max-stock* _SIZE_] [*--state-directory* _DIR_]
	Run the service that holds zeroed memory, in the foreground.

*warm* (*--size* _SIZE_ [*--node* _NODES_] [*--page-size* _SIZE_] | _QEMU_ _ARGS_...)
	Have the service zero that memory now, and return when it is ready.

*drain* [_GUEST_]
	Give the service's stock, or one guest's, back to the pools.

*bench* start | memory [*--size* _SIZE_] [*--page-size* _SIZE_] [*--runs* _N_] [*--json*] [*--svg* _FILE_]
	Time starts with and without the launcher, or measure memory between nodes.

*govern* [*--cgroups* _LIST_] [*--high* _PERCENT_] [*--low* _PERCENT_] [*--interval* _SECONDS_] [*--dry-run*]
	In a guest: keep tasks on fewer cores while steal time is high.

# OPTIONS

These are for *run* and *plan*.

*--pin* none | numa | one-to-one | _CPULIST_
	How to pin the vCPUs. The default, numa, keeps each on its memory's nodes.

*--reserved-cpus* _CPULIST_
	CPUs that one-to-one never gives to a guest. Without it, CPU 0's core goes last.

*--host-nodes* auto | _NODELIST_
	Bind guest RAM that names no host node.

*--hugepages* _SIZE_
	Move ordinary guest RAM to hugepages of this size.

*--grow-pool*
	Add missing hugepages, and give them back after the guest ends.

*--threads* _N_
	Fill with _N_ workers per node, not one per CPU.

*--fill-cpus* all | _CPULIST_
	Fill from these CPUs, whatever the inherited mask.

*--no-handover*
	Let QEMU make and fill its own hugepage files.

*--report* _FILE_
	Write the plan, the timings and the verified placement as JSON.

*--config* _FILE_
	Read this configuration, not _/etc/qemu-prealloc/config.toml_.

*--socket* _PATH_
	The service's socket, not _/run/qemu-prealloc/socket_; none does without it.

*-q*, *--quiet*
	Print no progress and no summary.

*-v*, *--verbose*
	Also print the plan and the timings.

*--version*
	Print the version.

# EXIT STATUS

QEMU's own once it runs; 125 if the launcher refuses or fails; 126 if QEMU
cannot be run; 127 if it cannot be found. *doctor* exits 1 on a problem.

# SEE ALSO

*qemu-prealloc.conf*(5), and the manual in _/usr/share/doc/qemu-prealloc_.
