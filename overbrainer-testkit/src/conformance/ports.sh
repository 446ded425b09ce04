# shellcheck shell=sh
# Finds a port for a server of the suite's. A pod may share its network with other programs, and
# the suite must never talk to one of those.

is_listening() {
  if [ -r /proc/net/tcp ]; then
    grep -qs ":$(printf %04X "$1") [0-9A-F:]* 0A " /proc/net/tcp /proc/net/tcp6
  else
    netstat -an | grep -q "[.:]$1 .*LISTEN"
  fi
}

# serve FIRST_PORT FUNCTION: starts `FUNCTION PORT` in the background, and prints "PORT PID" once
# it listens. The PID is `-` if the function succeeds at once, having nothing to serve.
serve() {
  serve_port=$1
  while is_listening "$serve_port"; do serve_port=$((serve_port + 1)); done
  serve_log=$OB_SCRATCH/probe.server.$serve_port
  (exec </dev/null >"$serve_log" 2>&1; "$2" "$serve_port") &
  until is_listening "$serve_port"; do
    if ! kill -0 $! 2>/dev/null; then
      wait $! && echo "$serve_port -" && return
      echo "$2 ended: $(cat "$serve_log")"
      return 1
    fi
    sleep 0.05 2>/dev/null || sleep 1
  done
  echo "$serve_port $!"
}
