#!/usr/bin/env bash
# A launcher for CMake that spares a second build: prebuilt.sh FOLDER COMPILER ARGUMENT...
# An object is left empty, and a program is copied from FOLDER.
set -eu
programs=$1
shift
output='' source='' dependencies=''
while (($#)); do
  case $1 in
  -o) output=$2 ;;
  -c) source=$2 ;;
  -MF) dependencies=$2 ;;
  esac
  shift
done
if [[ $source ]]; then
  : >"$output"
  echo "$output:" >"$dependencies"
else
  cp "$programs/${output##*/}" "$output"
fi
