#!/bin/sh
# Writes an object's bytes to standard output, without feedkit or the catalog: sh unpack.sh cache/objects MD5
set -eu
part() { tail -c +$(($2 + 1)) "$1" | head -c "$3"; }
line_at() { part "$1" $(($2 + 8)) 120 | head -n 1; }

objects=$1 name=$2 wanted=$2 chain=
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
is_sound() { [ -e "$1" ] && [ "$(md5sum <"$1" | cut -c 1-32)" = "${2%-*}" ]; }
until [ "$name" = - ] || is_sound "$objects/$name" "$name"; do
  chain="$name $chain"
  [ -e "$objects/$name.zst" ] || { echo "$name is missing or damaged" >&2; exit 1; }
  name=$(line_at "$objects/$name.zst" 0 | cut -d ' ' -f 1)
done
if [ "$name" = - ]; then : >"$work/base"; else cat "$objects/$name" >"$work/base"; fi

for name in $chain; do
  at=0 left=1
  while [ "$left" != 0 ]; do
    line=$(line_at "$objects/$name.zst" $at)
    set -- $line
    at=$((at + 8 + ${#line} + 1)) left=$5
    part "$work/base" "$2" "$3" >"$work/window"
    part "$objects/$name.zst" $at "$4" | zstd -dcq --patch-from="$work/window"
    at=$((at + $4))
  done >"$work/next"
  mv "$work/next" "$work/base"
done
is_sound "$work/base" "$wanted" || { echo "$wanted is damaged" >&2; exit 1; }
cat "$work/base"
