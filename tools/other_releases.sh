# shellcheck shell=bash
# Other releases and architectures of Debian, under build/. The host's dpkg and package sources
# stay as they are. Source common.sh first.

# shellcheck disable=SC1091,SC2034
own_release=$(. /etc/os-release && echo "$VERSION_CODENAME")

# source_line SUITE [TYPE]
source_line() {
    local mirror
    update_lists >&2
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    [ -n "$mirror" ] || fail "apt knows no Debian mirror; run this on Debian"
    echo "${2:-deb} [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $1 main"
}

# use_suite DIRECTORY ARCHITECTURE SUITE [TYPE]: what `suite_apt` sees, with its state in DIRECTORY.
use_suite() {
    apt_state=$1 apt_architecture=$2
    [ ! -d "$apt_state" ] || return 0
    mkdir -p "$apt_state"/{none,lists/partial,archives/partial}
    touch "$apt_state/status"
    source_line "${@:3}" >"$apt_state/sources.list"
    suite_apt apt-get update --error-on=any
}

# Runs an apt program that sees only that suite's packages, and none as installed.
suite_apt() {
    "$1" -qq -o "APT::Architecture=$apt_architecture" -o "APT::Architectures=$apt_architecture" \
        -o "Dir::Etc::SourceList=$apt_state/sources.list" -o "Dir::Etc::SourceParts=$apt_state/none" \
        -o "Dir::State=$apt_state" -o "Dir::State::Status=$apt_state/status" \
        -o "Dir::Cache=$apt_state" -o APT::Sandbox::User=root -o Debug::NoLocking=true "${@:2}"
}

# unpack_sysroot DIRECTORY PACKAGE...: those of that suite, and all that they depend on.
unpack_sysroot() {
    local files=$apt_state/files package link
    suite_apt apt-get install -y --download-only --no-install-recommends "${@:2}"
    mkdir -p "$files"/usr/{bin,lib,sbin}
    ln -s usr/{bin,lib,sbin,include} "$files" # make looks for /lib/gcc/../../include there
    for package in "$apt_state"/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$files"
    done
    # An absolute link would lead out to the host's own files.
    find "$files" -lname '/*' | while read -r link; do
        ln -sfnr "$files$(readlink "$link")" "$link"
    done
    mv "$files" "$1"
}

# How the host reaches its mirror, which may be a snapshot whose lists have expired.
mirror_settings() {
    apt-config dump Acquire::http Acquire::https Acquire::Check-Valid-Until
}

# make_root DIRECTORY SUITES BACKPORTED PACKAGE...: a whole system, if it is not there yet.
# The first of SUITES is its release, and the others fill gaps.
# BACKPORTED names the source packages that it takes from the release's backports, now and later.
make_root() {
    local root=$1 release=${2%% *} backported=$3 name sources
    [ ! -d "$root" ] || return 0
    install_packages mmdebstrap debian-archive-keyring
    update_lists
    sources=$(for name in $2 ${backported:+$release-backports}; do source_line "$name"; done | uniq)
    rm -rf --one-file-system "$root.partial"
    mkdir -p "$root.partial"/etc/apt/{apt.conf.d,preferences.d}
    mirror_settings >"$root.partial/etc/apt/apt.conf.d/host"
    for name in $backported; do
        printf 'Package: src:%s\nPin: release n=%s-backports\nPin-Priority: 900\n\n' "$name" "$release"
    done >"$root.partial/etc/apt/preferences.d/backports"
    # Its mounts end with the namespace, even if it is killed.
    unshare --mount mmdebstrap --quiet --mode=root --variant=apt --skip=check/empty \
        --dpkgopt=force-unsafe-io --include="$(IFS=, && echo "${*:4}")" "$release" "$root.partial" - <<<"$sources"
    # No package may start its daemon.
    printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$root.partial/usr/sbin/policy-rc.d"
    mv "$root.partial" "$root"
}

# share ROOT DIRECTORY: shows a directory of the host there.
share() {
    mkdir -p "$1$2"
    mount --rbind "$2" "$1$2"
}

# enter_root ROOT COMMAND...: for root, in a private mount namespace. The checkout keeps its path.
# There is no PID namespace, as the launcher behaves otherwise in one.
enter_root() {
    local root=$1 repository
    mount --rbind "$root" "$root"
    mount -t proc proc "$root/proc"
    mount -t tmpfs -o mode=755 run "$root/run"
    mkdir -m 1777 "$root/run/lock"
    share "$root" /sys
    share "$root" /dev
    # shellcheck disable=SC2154
    share "$root" "$project"
    # A linked work tree keeps its history elsewhere.
    if repository=$(git -C "$project" rev-parse --path-format=absolute --git-common-dir 2>/dev/null); then
        share "$root" "$repository"
    fi
    [ ! -d "${HOST_CAPTURES:-}" ] || share "$root" "$HOST_CAPTURES"
    cp /etc/resolv.conf /etc/hosts "$root/etc/"
    mirror_settings >"$root/etc/apt/apt.conf.d/host"

    # Unlike chroot, this leaves the tests free to make namespaces of their own.
    cd "$root" || exit
    pivot_root . mnt
    hash -r
    umount --lazy /mnt
    cd "$project" || exit
    PATH=/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C.UTF-8 TMPDIR=/tmp exec "${@:2}"
}
