#!/bin/sh
# Shows that the simulation has teeth. Each patch in this folder puts a bug into a copy of the
# tree, and the simulation must then fail with the words on the patch's `Expect:` line. A
# `Flags:` line says which kind of seed to play.
set -eu

teeth=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$teeth/../.." && pwd)

# A target folder of its own: Cargo cannot tell the copy's crates from the checkout's, so in a
# shared one a patched build could pass for the real thing. Dependencies are built only once.
CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$root/target}/teeth
export CARGO_TARGET_DIR

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
trap 'exit 130' INT TERM
# With -m each file is newer than the last, patched build.
tar -c -f - -C "$root" --exclude=target --exclude=.git --exclude=fuzz . | tar -x -m -f - -C "$copy"
cd "$copy"

# simulate MOST_FAILURES FLAG: sets `said`, and fails if a seed does. A failure to build ends the
# script.
simulate() {
  cargo build --quiet -p overbrainer-testkit --bin overbrainer-sim || exit 2
  said=$("$CARGO_TARGET_DIR/debug/overbrainer-sim" --seeds 1000 --max-failures "$1" ${2:+"$2"})
}

if ! simulate 1 '' || ! simulate 1 --groups; then
  echo "the simulation fails without any patch: $said"
  exit 1
fi

status=0
for patch in "$teeth"/*.patch; do
  name=$(basename "$patch" .patch)
  expected=$(sed -n 's/^Expect: //p' "$patch")
  flags=$(sed -n 's/^Flags: //p' "$patch")
  patch --silent --force -p1 <"$patch"
  if ! simulate 5 "$flags" && line=$(printf '%s\n' "$said" | grep -F -m 1 "$expected"); then
    echo "caught  $name: $line"
  else
    echo "MISSED  $name: $said"
    status=1
  fi
  patch --silent --force --reverse -p1 <"$patch"
done
exit $status
