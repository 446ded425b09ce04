# shellcheck shell=sh disable=SC2034,SC2154
# Follows pod.sh, and replaces its functions on a member of an Instant Cluster. A member cannot end
# itself, so it deletes the whole cluster, with the key that Runpod put here from the user's secret.

if [ -n "${OB_RUNPOD_GROUP:-}" ]; then
  # A key is easily saved with a line break.
  runpod_key=$(printf %s "${OB_RUNPOD_KEY:-}" | tr -d ' \t\r\n')

  # Sets `cluster` to the path of this pod's cluster, and leaves the pod's description in `reply`.
  runpod_locate() {
    runpod_call "$runpod_self" || return
    cluster=clusters/$(runpod_field cluster.id)
    [ "$cluster" != clusters/ ]
  }

  runpod_deny() {
    printf 'with the key from watchdog_secret, '
    runpod_cause "$1"
    case $code in 401 | 403 | 404) exit 2 ;; *) exit 1 ;; esac
  }

  pod_prepare() {
    case $runpod_key in '' | '{{'*)
      echo "Runpod gave the pod no key: the secret that watchdog_secret names is missing or empty"
      return 1
      ;;
    esac
    runpod_prepare || return
    [ -n "${NODE_RANK:-}" ] || ! echo "Runpod gave the pod no NODE_RANK"
  }

  pod_inspect() (
    runpod_locate || runpod_deny read
    report=$(runpod_report)
    runpod_call "$cluster" || runpod_deny read
    # Giving the cluster the name that it has shows that the key may do more than read.
    runpod_call "$cluster" -X PATCH -H 'Content-Type: application/json' \
      -d "{\"name\":\"$OB_RUNPOD_GROUP\"}" ||
      case $code in 400 | 409 | 422) ;; *) runpod_deny manage ;; esac
    echo "$report"
  )

  pod_park() {
    echo "a member of a Runpod cluster cannot be stopped"
    return 2
  }

  pod_delete() (
    { runpod_locate && runpod_call "$cluster" -X DELETE; } || runpod_deny delete
  )
fi
