# shellcheck shell=sh disable=SC2154
# Runs at each boot, as part of the pod's own script, and leaves what the suite reads back.
# `probe_text` is set above.

printf %s "$probe_text" >"$OB_SCRATCH/probe.text"
printf %s "$OB_PROBE" >"$OB_SCRATCH/probe.env"
echo boot >>"$OB_FOLDER/probe.boots"
(
  # The watchdog is more patient, but a provider's new key may take only a moment to work.
  for _ in 1 2 3 4 5; do
    answer=$(pod_inspect 2>&1) && status=0 && break
    status=$?
    [ $status -ne 2 ] || break
    sleep 1
  done
  ob_write "$OB_SCRATCH/probe.inspect" "$status $answer"
) &
true >"$OB_SCRATCH/probe.booted"
