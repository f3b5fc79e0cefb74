# shellcheck shell=bash
# Shared by the scripts in this directory.

project=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export project
export PYTHONDONTWRITEBYTECODE=1

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo --preserve-env env "PATH=$PATH" "$@"
    else
        fail "this needs root; run it as root, or install sudo"
    fi
}

updated=
update_lists() {
    [ -n "$updated" ] || as_root apt-get update -qq
    updated=yes
}

# Installs those of the named Debian packages that are missing.
install_packages() {
    local package missing=()
    for package in "$@"; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
            missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    update_lists
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}"
}

# build DIRECTORY [CMAKE OPTIONS...]. A unity build parses the libraries' headers far fewer times.
build() {
    local directory=$1
    shift
    cmake -S "$project" -B "$directory" -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=12 \
        --log-level=WARNING "$@"
    cmake --build "$directory" --parallel "$(nproc)"
}
