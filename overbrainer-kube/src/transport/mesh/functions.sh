# shellcheck shell=sh disable=SC2154
# How the pods of one run reach each other without an sshd; serve.sh is the other side, and
# describes the exchange. `mesh_files`, defined above, writes our files to the current folder.

mesh_prepare() (
  cd "$OB_MESH" && umask 077 && mesh_files && mkdir -p calls || exit 1
  if ! command -v python3 >python && ! busybox nc --help 2>&1 | grep -q -e '-e PROG'; then
    ob_install python3 && command -v python3 >python
  fi
)

mesh_listen() {
  echo "$1" >"$OB_MESH/port"
  if read -r python <"$OB_MESH/python"; then
    exec "$python" -I -S "$OB_MESH/netcat.py" listen "$1" /bin/sh "$OB_MESH/serve.sh"
  fi
  exec busybox nc -ll -p "$1" -e /bin/sh "$OB_MESH/serve.sh"
}

# mesh_dial ADDRESS PORT [SECONDS]: joins its input and output to that port.
mesh_dial() {
  if read -r python <"$OB_MESH/python"; then
    "$python" -I -S "$OB_MESH/netcat.py" dial "$@"
  else
    busybox nc ${3:+-w "$3"} "$1" "$2"
  fi
}

mesh_run() (
  read -r token <"$OB_MESH/token" && read -r call </proc/sys/kernel/random/uuid || exit 255
  call=$(date +%s)-$call
  seal=$(printf '%s\n%s\n%s\n%s' "$token" "$2 $call" "$3" "$token" | sha256sum)
  ticket=$(printf '%-127s\n%s' "ask $call ${seal%% *}" "$3" | mesh_dial "$1" "$2" 6)
  [ -n "$ticket" ] || { echo "no pod of this run answers at $1" >&2; exit 255; }

  # Not a pipeline, which would wait for an input that may never end.
  pipe=$OB_MESH/calls/$call.in
  mkfifo "$pipe" || exit 255
  { command exec 3<&0; } 2>/dev/null || exec 3</dev/null
  # shellcheck disable=SC2094
  { rm -f "$pipe"; printf '%-127s\n' "run $ticket"; exec cat <&3 2>/dev/null; } >"$pipe" &
  mesh_dial "$1" "$2" <"$pipe" 3<&-
  kill $! 2>/dev/null

  printf '%-127s\n' "end $ticket" | mesh_dial "$1" "$2" 6 | { read -r code; cat >&2; exit "${code:-255}"; }
)
