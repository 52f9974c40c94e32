# Sourced by the other scripts. They all work in the repository's root, with the environment in .venv.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Installs those of these Debian packages that are missing. Elsewhere, they must be there already.
need_packages() {
  command -v apt-get > /dev/null || return 0
  local missing=() sudo=()
  for package in "$@"; do
    dpkg --status "$package" > /dev/null 2>&1 || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo)
  echo "Installing ${missing[*]}"
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}" > /dev/null
}

enter_environment() {
  command -v c++ > /dev/null || need_packages g++
  python3 -c 'import ensurepip, os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' 2> /dev/null ||
    need_packages python3-venv python3-dev
  [ -x .venv/bin/pip ] || python3 -m venv .venv
  export PATH="$PWD/.venv/bin:$PATH" PIP_DISABLE_PIP_VERSION_CHECK=1
}

need_developer_tools() {
  need_packages ccache libgmock-dev libgtest-dev librapidcheck-dev
  pip install --quiet 'pip>=25.1'
  pip install --quiet --group dev
}

# Builds these targets in build/sanitized, which the core's tests and the fuzzers share.
build_sanitized() {
  enter_environment
  need_developer_tools
  need_packages clang-19 libclang-rt-19-dev llvm-19
  [ -f build/sanitized/build.ninja ] ||
    cmake -S . -B build/sanitized -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER=clang++-19 \
      -DCMAKE_BUILD_TYPE=Sanitized -DWILLFIT_SANITIZE=ON -DWILLFIT_TESTS=ON
  ninja -C build/sanitized --quiet "$@"
}
