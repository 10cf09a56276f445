#!/usr/bin/env bash
# Uses the distribution as its users do: moved elsewhere, and from the system's own compiler, which
# on Debian 12 is g++ 12 with an older libstdc++ than Kerf's.
set -euo pipefail

program=$PWD/$2 tools=${3%gcc}
dist=$TEST_TMPDIR/moved
cp -RL "$1" "$dist"
cd "$TEST_TMPDIR"

fail() {
  echo "FAIL: $*" >&2
  exit 1
}

compiler=/usr/bin/g++
if [[ ! -x $compiler ]] || (($("$compiler" -dumpversion | cut -d. -f1) < 12)); then
  echo "This machine has no g++ 12 or later, so the toolchain's stands in."
  compiler=${tools}g++
fi
"$compiler" -std=c++20 -Wall -Wextra -Werror "$program" -o program \
  -I"$dist/include" -L"$dist/lib" -lkerf -Wl,-rpath,"$dist/lib"
./program

if ldd "$dist/lib/libkerf.so" | grep -vF "$dist/" | grep -F "${tools%/bin/*}"; then
  fail "libkerf.so still needs the toolchain."
fi

# The names stay mangled, since a demangled template begins with its return type.
"${tools}nm" --dynamic --defined-only --just-symbols "$dist/lib/libkerf.so" >exports
grep -q '^_ZN4kerf9LoadModel' exports || fail "LoadModel is not exported."
if grep -Ev '^_Z[A-Z]+4kerf' exports ||
  grep -E '^_Z[A-Z]+4kerf[0-9]+(ir|passes|codegen|runtime|formats|graph|training)[0-9]' exports; then
  fail "libkerf.so exports the internals above."
fi
