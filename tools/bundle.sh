#!/usr/bin/env bash
# Usage: bundle.sh TOOLCHAIN LIBRARY FOLDER HEADER...
# Fills FOLDER with the headers, lib/libkerf.so, and in lib/kerf what that needs of the toolchain.
# shellcheck disable=SC2016  # $ORIGIN is for the loader.
set -euo pipefail

toolchain=$1 library=$2 folder=$3
shift 3

for header in "$@"; do
  install -D --mode 644 "$header" "$folder/include/${header#*_public/}"
done

# A program loads its own compiler's libstdc++ first, which may be too old for ours. Under another
# name ours is loaded as well, and supplies only the symbols that the program's lacks.
private_runtime=libkerf-stdc++.so.6

# Installs the library $1 as $2, to look for what it needs in the folder $3.
place() {
  install -D "$1" "$2"
  "$toolchain/bin/patchelf" --replace-needed libstdc++.so.6 "$private_runtime" "$2"
  "$toolchain/bin/patchelf" --set-soname "${2##*/}" "$2"
  "$toolchain/bin/patchelf" --force-rpath --set-rpath "$3" "$2"
}

place "$library" "$folder/lib/libkerf.so" '$ORIGIN/kerf'
ldd "$library" | while read -r name _ path _; do
  if [[ $path == "$toolchain"/* ]]; then
    place "$path" "$folder/lib/kerf/${name/libstdc++.so.6/$private_runtime}" '$ORIGIN'
  fi
done
