#!/usr/bin/env bash
# Installs what is missing: system packages, the virtual environment .venv, and Kafka's jars.
# With --for-tests, also the programs that only some tests use.
# PYTHON names the interpreter to use; otherwise it is the first of 3.15 or newer.
set -euo pipefail
cd "$(dirname "$0")/.."

fail() {
  printf '%s\n' "$@" >&2
  exit 1
}

has() {
  PATH=$PATH:/usr/sbin:/usr/local/sbin command -v "$1" >/dev/null
}

python_says() {
  "$1" -c "import os, sys, sysconfig; sys.exit(not ($2))" 2>/dev/null
}

is_recent() {
  python_says "$1" 'sys.version_info >= (3, 15)'
}

find_python() {
  for python in ${PYTHON:-python3 python3.15}; do
    is_recent "$python" && return
  done
  # One that is not on PATH need be named only once.
  [ -z "${PYTHON:-}" ] && python=$(readlink -f .venv/bin/python) && is_recent "$python"
}

as_root() {
  if [ "$(id -u)" = 0 ]; then
    "$@"
  elif [ -t 0 ]; then
    sudo "$@"
  else
    sudo -n "$@" # Nobody is there to type a password.
  fi
}

install_packages() {
  has apt-get || fail "Retoma needs these, by their Debian names: $*" "Install them, then run make again:" \
    "  Fedora: sudo dnf install python3 python3-devel gcc postgresql-server mosquitto" \
    "  Arch:   sudo pacman -S python gcc postgresql mosquitto" \
    "  macOS:  brew install python postgresql mosquitto"
  if [ "$(id -u)" = 0 ] || has sudo; then
    echo "Installing $*" >&2
    # One broken source fails the update, and the packages may be at hand all the same.
    as_root apt-get update -qq || true
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" && return
  fi
  fail "Some system packages are missing. Run this, then make again:" \
    "  sudo apt-get update && sudo apt-get install -y $*"
}

find_python || fail "Retoma needs Python 3.15 or newer${PYTHON:+, and PYTHON=$PYTHON is not}." \
  "Install one, for example with: uv python install 3.15" "If it is not on PATH, run: make PYTHON=/path/to/python"
debian_python=$("$python" -c 'import sys; print("python%d.%d" % sys.version_info[:2])')
missing=()
python_says "$python" '__import__("ensurepip")' || missing+=("$debian_python-venv")
has initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || missing+=(postgresql)
has mosquitto || missing+=(mosquitto)
# Not every Python package has a wheel for Arm.
if [ "$(uname -m)" != x86_64 ]; then
  has cc || missing+=(gcc libc6-dev)
  python_says "$python" 'os.path.exists(sysconfig.get_path("include") + "/Python.h")' ||
    missing+=("$debian_python-dev")
fi
[ ${#missing[@]} = 0 ] || install_packages "${missing[@]}"
if [ "${1:-}" = --for-tests ]; then
  optional=()
  has kcat || optional+=(kcat)
  # Ubuntu's package of this name installs a snap.
  has chromium || ! grep -qs '^ID=debian' /etc/os-release || optional+=(chromium)
  [ ${#optional[@]} = 0 ] || (install_packages "${optional[@]}") ||
    echo "Could not install ${optional[*]}, which some tests need." >&2
fi

# A virtual environment holds absolute paths, so one that was moved or copied is made anew, as is one
# of an older Python.
if [ "$(cat .venv/retoma-home 2>/dev/null)" != "$(pwd -P)" ] || ! is_recent .venv/bin/python; then
  "$python" -m venv --clear .venv
  pwd -P >.venv/retoma-home
fi
wanted=$(cat pyproject.toml constraints.txt | cksum)
if [ "$(cat .venv/retoma-installed 2>/dev/null)" != "$wanted" ] || [ ! -x .venv/bin/retoma ]; then
  echo "Installing Python packages into .venv" >&2
  .venv/bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[local,dev]'
  echo "$wanted" >.venv/retoma-installed
fi

.venv/bin/python -m retoma_cli.local.class_archive
