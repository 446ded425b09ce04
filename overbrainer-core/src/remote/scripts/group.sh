# shellcheck shell=sh disable=SC2154
# What makes the nodes of a job start and fail together, with or without a client. It follows
# common.sh, the transport's `mesh_*` functions and these, which the client writes:
#
#   group_rank, group_ranks    this node's rank, and all of them
#   group_launcher             the launcher's rank, if there is one, and group_base its $OB_FOLDER
#   group_port                 where rank 0 listens; each further rank takes the next port
#   group_arrival              ms that a node may take to be heard from at all
#   group_patience             ms of silence after which a node counts as lost
#   group_indivisible          set if no pod can end without ending the others
#   group_excludes             set if the command names interfaces for Open MPI to leave out
#   group_find RANK|ADDRESS    sets `rank`, `host` and `script` (this text there, as a shell word)
#
# The runner calls the `group_*` functions. Peers, and the job's `ssh`, call `sh node.sh VERB`.
# What a node has said is a file in $OB_MESH: ready.RANK with the name of its network interface,
# and ended.RANK.

group_helpers=

group_quote() {
  printf "'%s'" "$(printf '%s\n' "$1" | sed "s/'/'\\\\''/g")"
}

# group_call RANK WORD...: the words are plain.
group_call() (
  group_find "$1" && shift
  mesh_run "$host" $((group_port + rank)) "sh $script $*"
)

group_has() {
  for peer in $group_ranks; do
    [ -e "$OB_MESH/$1.$peer" ] || return 1
  done
}

# Whether a peer can no longer be waited for. It has until $2 to answer, which sets off the stop.
group_gives_up() {
  [ -d "$OB_MESH" ] && [ ! -e "$OB_MESH/ended.$1" ] && [ ! -e "$own/exit" ] && ! ob_stopping || return 0
  ob_now
  [ "$now" -ge "$2" ] || return 1
  ob_write "$OB_MESH/silence" "node $1 does not answer: $(tail -n 1 "$OB_MESH/said.$1")"
  ob_stop peer
}

# Prints the name of the interface that leads to a host. Libraries take the first, or the one of
# the pod's own name, and on rented pods that one leads only to the internet.
group_interface() (
  address=$(getent ahostsv4 "$1" 2>/dev/null) || address=$1
  IFS=. read -r a b c d <<END
${address%% *}
END
  case $a$b$c$d in '' | *[!0-9]*) exit ;; esac
  if [ ! -r /proc/net/route ]; then [ "$a" != 127 ] || echo lo0; exit; fi
  [ "$a" != 127 ] || { echo lo; exit; }
  best=-1 found=
  while read -r name network _ _ _ _ _ mask _; do
    [ "$name" != Iface ] || continue
    [ $(((a | b << 8 | c << 16 | d << 24) & 0x$mask)) -eq $((0x$network)) ] || continue
    [ $((0x$mask)) -le "$best" ] || best=$((0x$mask)) found=$name
  done </proc/net/route
  echo "$found"
)

# Each node listens for the first after it that has not ended, so that all are heard by one.
group_watch() {
  ob_now
  until=$((now + group_arrival)) pause=$((group_patience / 24000 + 1))
  while sleep "$pause"; do
    watched=
    for peer in ${group_ranks#*" $group_rank "} ${group_ranks%" $group_rank "*}; do
      [ -n "$watched" ] || [ -e "$OB_MESH/ended.$peer" ] || watched=$peer
    done
    [ -n "$watched" ] && [ -d "$OB_MESH" ] || return 0
    if group_call "$watched" alive </dev/null >"$OB_MESH/said.$watched" 2>&1; then
      ob_now
      until=$((now + group_patience))
    elif group_gives_up "$watched" "$until" && [ ! -e "$OB_MESH/ended.$watched" ]; then
      return 0
    fi
  done
}

# Hands the job's variables to each `node_exec`. Through a pipe, so that no secret is in a file.
group_share_environment() {
  variables=$(step_environment && ob_environment && export -p)
  while [ -p "$OB_MESH/environment" ]; do
    printf '%s\n' "$variables" >"$OB_MESH/environment"
    sleep 0.05
  done
}

# Ends the other helpers if the runner is killed before it can.
group_guard() {
  while sleep 1 && [ -d "$OB_MESH" ] && node_alive; do :; done
  group_close
}

# group_helper LOG COMMAND...
group_helper() {
  (exec </dev/null >"$1" 2>&1 7>&- 8>&- 9>&-; shift; "$@") &
  group_helpers="$group_helpers $!"
}

# Opens this node to the others. On failure it prints the cause.
group_open() {
  rm -rf "$OB_MESH" && mkdir -m 700 "$OB_MESH" && mkfifo "$OB_MESH/environment" || return
  # shellcheck disable=SC2016
  printf '%s\n' "$ob_group" 'verb=$1; shift; "node_$verb" "$@"' >"$OB_MESH/node.sh"
  ob_tool ssh "exec sh $group_script ssh \"\$@\""
  ob_tool overbrainer-rank "cd \"\$(sh $group_script folder)\" 2>/dev/null; exec \"\$@\""
  (mesh_prepare) </dev/null >&2 || return
  group_helper "$OB_MESH/listen.log" mesh_listen $((group_port + group_rank))
  group_listener=$!
  group_helper /dev/null group_watch
  group_helper /dev/null group_share_environment
  group_helper /dev/null group_guard
  # mpirun starts each process in the folder that it was called in, by name.
  [ -z "$group_launcher" ] || [ -e "$group_base" ] || ln -s "$OB_FOLDER" "$group_base" 2>/dev/null || :
}

# Says that `setup` is done here, and waits until it is everywhere. Fails if the job is stopped, or
# prints the cause if this node cannot be reached.
group_gather() {
  ob_now
  for peer in $group_ranks; do
    [ "$peer" != "$group_rank" ] || continue
    (
      exec </dev/null >/dev/null 2>&1 7>&- 8>&- 9>&-
      until=$((now + group_arrival))
      group_find "$peer"
      until group_call "$peer" ready "$group_rank" "$(group_interface "$host")" 2>"$OB_MESH/said.$peer"; do
        ! group_gives_up "$peer" "$until" || exit 0
        # The peer's server is most likely starting at this very moment.
        if [ "$now" -lt $((until - group_arrival + 1000)) ]; then sleep 0.02; else sleep 0.2; fi
      done
    ) &
  done
  true >"$OB_MESH/ready.$group_rank"
  until group_has ready; do
    [ -d "$OB_MESH" ] && ! ob_stopping || return 1
    if [ -s "$OB_MESH/listen.log" ] && ! kill -0 "$group_listener" 2>/dev/null; then
      echo "overbrainer: this node cannot listen for the others: $(tail -n 3 "$OB_MESH/listen.log")" >&2
      return 1
    fi
    sleep 0.02
  done
}

# Prints, as shell text, what a process of the job gets on top of the client's variables. It
# replaces none that the image, the provider or the user has set.
group_variables() (
  unless_set() { echo "[ -n \"\$$1\$$3\" ] || export $1=$(group_quote "$2")"; }
  echo "export PATH=$(group_quote "$records/bin"):\"\$PATH\""
  # For a job that sets its own PATH. Open MPI splits this at spaces and colons.
  case $records in
    *[\ :]*) ;;
    *) for name in OMPI_MCA_plm_rsh_agent PRTE_MCA_plm_ssh_agent; do unless_set $name "$records/bin/ssh" $name; done ;;
  esac
  group_find $((group_rank == 0))
  interface=$(group_interface "$host")
  [ -n "$interface" ] || exit 0
  for name in GLOO NCCL TP; do unless_set ${name}_SOCKET_IFNAME "$interface" ${name}_SOCKET_IFNAME; done
  # Open MPI gives all nodes one list, and refuses it beside a list of interfaces to leave out.
  [ -z "$group_excludes" ] || exit 0
  interfaces=$({ echo "$interface"; cat "$OB_MESH"/ready.*; } 2>/dev/null | sort -u | grep . | tr '\n' ,)
  for name in OMPI_MCA_btl_tcp OMPI_MCA_oob_tcp PRTE_MCA_prte; do
    unless_set ${name}_if_include "${interfaces%,}" ${name}_if_exclude
  done
)

# A worker's whole `run`, where there is a launcher.
group_serve() {
  while [ -d "$OB_MESH" ] && ! ob_stopping; do sleep 0.1; done
}

# group_leave ok|CAUSE. A success must arrive before this pod can go, or the silence that follows
# would pass for a loss. Any other news has the client and that silence to back it up.
group_leave() {
  if ob_read "$OB_MESH/silence"; then echo "overbrainer: $line" >&8; fi
  [ -d "$OB_MESH" ] || return 0
  true >"$OB_MESH/ended.$group_rank"
  ob_now
  until=$((now + group_patience)) messengers=
  for peer in $group_ranks; do
    (
      exec </dev/null >/dev/null 2>&1 7>&- 8>&- 9>&-
      # Only where no pod goes before the others is one that has ended still listening.
      [ "$peer" != "$group_rank" ] && { [ -n "$group_indivisible" ] || [ ! -e "$OB_MESH/ended.$peer" ]; } || exit 0
      until group_call "$peer" ended "$group_rank" "$1" || [ -e "$OB_MESH/ended.$peer" ]; do
        ob_now
        [ "$now" -lt "$until" ] && [ -d "$OB_MESH" ] && { [ "$1" != ok ] || ! ob_stopping; } || exit 0
        sleep 0.2
      done
    ) &
    messengers="$messengers $!"
  done
  [ "$1" = ok ] || return 0
  # shellcheck disable=SC2086
  wait $messengers
  while [ -n "$group_indivisible" ] && [ -d "$OB_MESH" ] && ! group_has ended && ! ob_stopping; do sleep 0.1; done
}

group_close() {
  # shellcheck disable=SC2086
  kill $group_helpers 2>/dev/null
  [ ! -h "$group_base" ] || [ "$(readlink "$group_base")" != "$OB_FOLDER" ] || rm -f "$group_base"
}

# Whether every other node is idle too, or has ended.
group_is_idle() {
  for peer in $group_ranks; do
    [ -e "$OB_MESH/ended.$peer" ] || group_call "$peer" idle </dev/null >/dev/null 2>&1 || return 1
  done
}

node_alive() {
  ob_read "$OB_SCRATCH/runner" && kill -0 "${line% *}"
}

node_idle() {
  [ -e "$own/idle" ]
}

# ready RANK [INTERFACE]
node_ready() {
  ob_write "$OB_MESH/from.$1" "$2" && mv -f "$OB_MESH/from.$1" "$OB_MESH/ready.$1"
}

# ended RANK ok|CAUSE
node_ended() {
  # A quick node can be done, and gone, before its word that it is ready has got through.
  [ "$2" != ok ] || true >>"$OB_MESH/ready.$1"
  true >"$OB_MESH/ended.$1" || return
  [ "$2" = ok ] || [ -e "$OB_MESH/ended.$group_rank" ] || ob_stop "$2"
}

# exec COMMAND: as a process of the job.
node_exec() {
  variables=$(
    until mkdir "$OB_MESH/turn" 2>/dev/null; do
      [ -d "$OB_MESH" ] || exit 1
      sleep 0.02
    done
    trap 'rmdir "$OB_MESH/turn"' EXIT
    trap 'exit 1' HUP INT TERM
    cat "$OB_MESH/environment"
  ) && cd "$project" || exit 255
  set -- "$variables" "$(group_variables)" "$(command -v bash || echo /bin/sh)" "$1"
  unset SSH_CLIENT SSH_CONNECTION
  eval "$1"
  eval "$2"
  export OMPI_MCA_orte_fork_agent="${OMPI_MCA_orte_fork_agent:-overbrainer-rank}"
  exec "$3" -c "$4"
}

# Takes the arguments of ssh, whose options mean nothing between the nodes.
node_ssh() {
  letters=:46AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w: input=
  while getopts "$letters" option; do [ "$option" != n ] || input=none; done
  eval "target=\${$OPTIND}"
  case ${target#*@} in *[!0-9]*) group_find "${target#*@}" ;; *) false ;; esac || {
    PATH=${PATH%%"$records/bin:"*}${PATH#*"$records/bin:"}
    exec ssh "$@"
  }
  shift "$OPTIND"
  OPTIND=1
  while getopts "$letters" option; do :; done
  shift $((OPTIND - 1))
  [ -z "$input" ] || exec </dev/null
  group_call "$rank" exec "$(group_quote "${*:-exec sh}")"
}

# Prints where a process of mpirun belongs. On a shared disk, mpirun puts it in the launcher's folder.
node_folder() {
  base=$(cd "$group_base/project" && pwd -P) here=$(pwd -P)
  case $here/ in "${base:-/.}"/*) here=$project${here#"$base"} ;; esac
  printf '%s\n' "$here"
} 2>/dev/null
