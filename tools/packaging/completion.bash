# shellcheck shell=bash
# Commands and options come from --help, so that they cannot fall behind the program.

_qemu_prealloc() {
    local program=$1 current=$2 previous=$3 choices at word
    local -a command=()
    for ((at = 1; at < COMP_CWORD; at++)); do
        word=${COMP_WORDS[at]}
        case $word in
        *qemu-system-* | *kvm) return ;; # the rest is QEMU's
        run | plan | status | doctor | serve | warm | drain | bench | start | memory | govern)
            ((${#command[@]} + 1 < at)) || command+=("$word")
            ;;
        esac
    done
    case $previous in
    --pin) choices="none numa one-to-one" ;;
    --host-nodes) choices="auto none" ;;
    --fill-cpus) choices="all auto" ;;
    --hugepages | --page-size) choices="2M 1G" ;;
    --config | --report | --socket | --svg | --sysroot | --state-directory) return ;;
    --reserved-cpus | --threads | --size | --node | --runs | --with | --max-stock | --sample | --cgroups | --high | --low | --interval) choices= ;;
    --user) choices=$(compgen -u) ;;
    --group) choices=$(compgen -g) ;;
    --) choices=$(compgen -c qemu-system-) ;;
    bench) choices="start memory" ;;
    *)
        choices=$("$program" "${command[@]}" --help 2>/dev/null |
            sed -nE 's/^  (-., )?(--[a-z-]+|[a-z]+) .*/\2/p')
        case ${command[*]} in "" | run | plan | warm) choices+=" $(compgen -c qemu-system-)" ;; esac
        ;;
    esac
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$current")
}
complete -o default -F _qemu_prealloc qemu-prealloc
