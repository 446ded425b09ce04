# shellcheck shell=sh disable=SC2034,SC2154
# How a pod reads, stops and deletes itself, with the key that Runpod gives it. `runpod_url` and
# `runpod_agent` are set above. The pod_* functions are subshells, to spare the watchdog's variables.

ob_private='RUNPOD_API_KEY OB_RUNPOD_KEY'
runpod_key=$RUNPOD_API_KEY runpod_self=pods/$RUNPOD_POD_ID

# runpod_call PATH [CURL_ARGUMENT...] sets `reply` and `code`, and fails unless that is a 2xx.
runpod_call() {
  url=$runpod_url/$1
  shift
  case $url in http:*) set -- --noproxy '*' "$@" ;; esac
  # The key goes through a pipe, as any process can read a command line. -q skips the curlrc.
  reply=$(echo "header = \"Authorization: Bearer $runpod_key\"" |
    curl -q -K - -gisS -A "$runpod_agent" --connect-timeout 4 -m 8 -w '\n%{http_code}' \
      "$@" "$url" 2>&1)
  code=$(printf '%s\n' "$reply" | tail -n 1)
  case $code in 2??) ;; *) return 1 ;; esac
}

runpod_act() {
  runpod_call "$runpod_self/action" -H 'Content-Type: application/json' -d "{\"action\":\"$1\"}"
}

runpod_cause() {
  said=$(printf '%s\n' "$reply" | sed '$d' | grep . | tail -n 1)
  printf 'Runpod did not let the pod %s itself (%.20s): %.200s\n' "$1" "$code" "$said"
}

# Prints a top-level field of the reply. That also echoes the environment and this very script, so
# each string is first cut down to its harmless start, and then each inner object is dropped.
# The one inner field that is kept is `cluster.id`.
runpod_field() {
  printf '%s\n' "$reply" | sed -n '/^{/,$p' | tr -d ' \t\r\n' | LC_ALL=C sed -n \
    -e 's/\\.//g; s/"\([A-Za-z0-9_:.+-]*\)[^"]*"/"\1"/g; s/^{/,/' \
    -e 's/,"cluster":{[^{}]*"id":\("[^"]*"\)[^{}]*}/,"cluster.id":\1/' \
    -e :a -e 's/{[^{}]*}//g' -e ta -e 's/.*,"'"$1"'":"*\([^",}]*\).*/\1/p'
}

# runpod_time TIME sets `ms` from an RFC 3339 time in UTC; `date` differs from image to image.
runpod_time() {
  two='\([0-9][0-9]\)'
  # The leading 1s keep 08 and 09 from being read as octal.
  # shellcheck disable=SC2046
  set -- $(echo "$1" | sed -n -e 's/+00:00$/Z/' -e \
    "s/^\(2[0-9]\{3\}\)-$two-${two}T$two:$two:$two\.*\([0-9]*\)Z$/\1 1\2 1\3 1\4 1\5 1\6 1\7000/p")
  [ $# -eq 7 ] || return 1
  # Years that start in March have their leap day last.
  y=$(($1 - ($2 < 103))) m=$((($2 - 91) % 12))
  ms=$((y * 365 + y / 4 - y / 100 + y / 400 + (153 * m + 2) / 5 + $3 - 719569))
  ms=$(((((ms * 24 + $4 - 100) * 60 + $5 - 100) * 60 + $6 - 101) * 1000 + $(printf %.4s "$7")))
}

# Prints the pod's age by Runpod's clock alone.
runpod_age() {
  born=${OB_RUNPOD_ASKED:-}
  if runpod_time "$(runpod_field createdAt)" && [ "$ms" -le "${born:-$ms}" ]; then born=$ms; fi
  # shellcheck disable=SC2046
  set -- $(printf '%s\n' "$reply" | sed -n '/^{/q; s/^[Dd][Aa][Tt][Ee]:.*,//p' | tail -n 1)
  [ -n "$born" ] && [ $# -eq 5 ] || return 1
  months=...JanFebMarAprMayJunJulAugSepOctNovDec
  months=${months%"$2"*}
  runpod_time "$3-$(printf %02d $((${#months} / 3)))-$1T$4Z" || return 1
  # The header is cut to the second, so the middle of that second is the best guess.
  echo $((ms + 500 > born ? ms + 500 - born : 0))
}

runpod_price() {
  cost=$(runpod_field cost)
  case $cost in '' | .* | 0[0-9]* | *[!0-9.]* | *.*.*) return 1 ;; *.*) ;; *) cost=$cost. ;; esac
  cost=$((${cost%.*} * 1000000 + ($(printf %.8s "1${cost#*.}0000000") + 5) / 10 - 1000000))
  [ "$cost" -gt 0 ] && echo "$cost"
}

runpod_prepare() (
  if ! command -v curl >/dev/null; then
    ob_install curl ca-certificates
    exit
  fi
  for bundle in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt \
    /etc/ssl/cert.pem /etc/ssl/ca-bundle.pem; do
    [ ! -s "$bundle" ] || exit 0
  done
  # This curl may have certificates of its own, which pod_inspect will show.
  ob_install ca-certificates || true
)

runpod_report() {
  { echo "$(runpod_age || echo -) $(runpod_price || echo -)"; } 2>/dev/null
}

pod_prepare() {
  runpod_prepare
}

pod_inspect() (
  if ! runpod_call "$runpod_self"; then
    runpod_cause read
    case $code in 401 | 403) exit 2 ;; *) exit 1 ;; esac
  fi
  runpod_report
)

pod_park() (
  runpod_act stop && exit
  cause=$(runpod_cause stop)
  case $code in 408 | 429) verdict=1 ;; 4??) verdict=2 ;; *) verdict=1 ;; esac
  # A pod that is stopping already and one that cannot be stopped get the same answer.
  if [ "$code" = 409 ] && runpod_call "$runpod_self"; then
    case $(runpod_field status) in EXITED | STOP*) exit 0 ;; esac
  fi
  printf '%s\n' "$cause"
  exit $verdict
)

pod_delete() (
  runpod_call "$runpod_self" -X DELETE || runpod_act terminate || ! runpod_cause delete
)
