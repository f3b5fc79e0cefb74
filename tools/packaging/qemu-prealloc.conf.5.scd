qemu-prealloc.conf(5)

# NAME

config.toml - settings for qemu-prealloc

# DESCRIPTION

A TOML file: the one that *--config* or *QEMU_PREALLOC_CONFIG* names, or else
_/etc/qemu-prealloc/config.toml_. Flags beat it. Sizes may be typed as "2M",
"2MiB" or "2 MB". *qemu-prealloc doctor* lists every mistake; while there is
one, the wrapper starts QEMU unchanged.

# KEYS

*qemu* = "_PATH_"
	The real QEMU behind the wrapper. A *[qemu]* section gives one per link name.

*enabled* = true | false
	With false, QEMU is started unchanged.

*handover* = true | false
	False is *--no-handover*.

*keep-warm* = true | false
	Have the service stage the guest's memory whenever it is not running.

*pin*, *reserved-cpus*, *host-nodes*, *hugepages*, *grow-pool*, *threads*, *fill-cpus*, *report*, *socket*, *quiet*, *verbose*
	Defaults for the options of those names in *qemu-prealloc*(1).

# SECTIONS

*[guest."*_NAME_*"]*
	Any key above but *qemu*, for the guests whose *-name* matches _NAME_, which
	may be a glob. Globs apply in the order of the file, and an exact name last.

*[service]*
	*group*, whose members may connect; *max-stock*, a cap on the stock; and
	*state-directory*. The service reads the file when it starts.

*[govern]*
	*cgroups*, *high*, *low*, *interval* and *dry-run*, as the options of *govern*.

# SEE ALSO

*qemu-prealloc*(1)
