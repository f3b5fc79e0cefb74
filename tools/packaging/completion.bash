# shellcheck shell=bash
# Commands, options and their values come from --help, so that they cannot fall behind the program.

_qemu_prealloc_page_sizes() {
    local pool size
    for pool in /sys/kernel/mm/hugepages/hugepages-*kB; do
        size=${pool//[^0-9]/}
        [[ $size ]] && numfmt --from-unit=1024 --to=iec --format=%.0f "$size"
    done
}

# What may follow the option $1, whose value --help shows as $2, such as none|auto|NODES.
_qemu_prealloc_values() {
    local value
    for value in ${2//|/ }; do
        case $1:$value in
        *:[[:lower:]]*) echo "$value" ;;
        *page*:SIZE) _qemu_prealloc_page_sizes ;;
        *user:NAME) compgen -u ;;
        *group:NAME) compgen -g ;;
        esac
    done
}

# The domains whose names start with $1. A name is never expanded, and is quoted for the shell.
_qemu_prealloc_domains() {
    local name quoted
    COMPREPLY=()
    while IFS= read -r name; do
        printf -v quoted %q "$name"
        if [[ $name && ($name == "$1"* || $quoted == "$1"*) ]]; then
            COMPREPLY+=("$quoted")
        fi
    done < <(timeout 5 virsh --readonly --connect "${LIBVIRT_DEFAULT_URI:-qemu:///system}" \
        list --all --name 2>/dev/null)
}

_qemu_prealloc() {
    local program=$1 current=$2 previous=$3 help commands value choices at word
    local -a command=()
    commands=$("$program" --help 2>/dev/null | sed -nE 's/^  ([a-z]+) .*/\1/p')
    for ((at = 1; at < COMP_CWORD; at++)); do
        word=${COMP_WORDS[at]}
        case $word in
        *qemu-system-* | *kvm) return ;; # the rest is QEMU's
        esac
        if [[ $at == 1 && $'\n'$commands$'\n' == *$'\n'"$word"$'\n'* ]] ||
            [[ $at == 2 && ${command[*]} == bench ]]; then
            command+=("$word")
        fi
    done
    if [[ $previous == = ]]; then # bash splits --pin=numa into three words
        previous=${COMP_WORDS[COMP_CWORD - 2]}
    fi
    help=$("$program" "${command[@]}" --help 2>/dev/null)
    value=$(sed -nE 's/^  (-., )?(--[a-z-]+) ([^ ]+) .*/\2 \3/p' <<<"$help" |
        while read -r word value; do [[ $word == "$previous" ]] && echo "$value"; done)
    if [[ $previous == --domain ]] ||
        [[ ! $value && ($help == *DOMAIN...* || $help == *" [GUEST"*) && ($current != -* || $previous == --) ]]; then
        _qemu_prealloc_domains "$current"
        return
    elif [[ $value ]]; then
        choices=$(_qemu_prealloc_values "$previous" "$value")
    elif [[ $previous == -- ]]; then
        choices=$(compgen -c qemu-system-)
    elif [[ $previous == bench ]]; then
        choices=$(sed -nE 's/^Usage: qemu-prealloc bench ([a-z]+) .*/\1/p' <<<"$help")
    else
        choices=$(sed -nE 's/^  (-., )?(--[a-z-]+|[a-z]+) .*/\2/p' <<<"$help")
        [[ $help == *" QEMU [ARGS"* ]] && choices+=" $(compgen -c qemu-system-)"
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$current")
}
complete -o default -F _qemu_prealloc qemu-prealloc
