# shellcheck shell=sh
# Serves one connection, which is its input and output. A call takes three of them:
#
#   ask CALL SEAL, and the command   answered with a ticket, if the seal shows the run's token
#   run TICKET                       the command's input and output
#   end TICKET                       answered with its exit code, and what it wrote to stderr
#
# The token never travels, and a seal is good for one command, once, at one node's port. The first
# line has 128 bytes, so that a stranger can take neither much memory nor much time.
calls=${0%/*}/calls
read -r verb name seal <<END
$(timeout 10 dd bs=1 count=128 2>/dev/null)
END
case $name in '' | *[!0-9a-f-]*) exit ;; esac
case $verb in
  ask)
    read -r token <"${0%/*}/token" && read -r port <"${0%/*}/port" && read -r ticket </proc/sys/kernel/random/uuid || exit
    command=$(timeout 10 head -c 131072; echo .)
    expected=$(printf '%s\n%s\n%s\n%s' "$token" "$port $name" "${command%.}" "$token" | sha256sum)
    [ "$seal" = "${expected%% *}" ] || exit
    # CALL begins with its time, so it need be remembered only for as long as clocks may differ.
    [ $(($(date +%s) - ${name%%-*})) -lt 1800 ] && (set -C && true >"$calls/$name.seen") 2>/dev/null || exit
    case $name in *00) find "$calls" -name '*.seen' -mmin +60 -exec rm -f {} + ;; esac
    printf %s "${command%.}" >"$calls/$ticket.asked" && echo "$ticket"
    ;;
  run)
    mv "$calls/$name.asked" "$calls/$name.sh" 2>/dev/null || exit
    /bin/sh "$calls/$name.sh" 2>"$calls/$name.errors"
    echo $? >"$calls/$name.code"
    ;;
  end)
    cat "$calls/$name.code" "$calls/$name.errors" 2>/dev/null &&
      rm -f "$calls/$name.code" "$calls/$name.errors" "$calls/$name.sh"
    ;;
esac
