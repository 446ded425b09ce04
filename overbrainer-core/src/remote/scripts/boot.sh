# shellcheck shell=sh disable=SC2154
# The start of a pod's main process. It follows common.sh, the provider's `pod_*` functions and
# the transport's `transport_boot`. Whatever can be slow runs beside the watchdog, not before it.

# The client reads this from the provider's console if it cannot get in.
boot_failed() {
  cause=$(printf '%s\n' "$1" | tail -n 4 | tr '\n' ' ')
  echo "overbrainer: boot failed: $cause"
  ob_write "$OB_SCRATCH/failed" "$cause"
}

trust_wall_clock() {
  ob_now
  age=$(($(date +%s) * 1000 - OB_ASKED))
  [ "$age" -gt 0 ] || age=0
  [ -e "$OB_SCRATCH/origin.wall" ] || ob_write "$OB_SCRATCH/origin.wall" $((now - age))
}

# Proves that this pod can reach its provider, and keeps reading its age and price from there.
prove_access() {
  doubts=0
  while :; do
    if answer=$(pod_inspect 2>&1); then
      ob_now
      if [ "${answer% *}" = - ]; then
        trust_wall_clock
      elif [ ! -e "$OB_SCRATCH/origin.provider" ]; then
        ob_write "$OB_SCRATCH/origin.provider" $((now - ${answer% *}))
      fi
      [ "${answer#* }" = - ] || ob_write "$OB_SCRATCH/price" "${answer#* }"
      ob_write "$OB_SCRATCH/proof" ok
      sleep 600
      continue
    else
      # Status 2 is a plain no. Anything else may pass, and gets a minute to.
      doubts=$((doubts + ($? == 2 ? 15 : 1)))
    fi
    if [ "$doubts" -lt 60 ]; then
      sleep 1
    else
      trust_wall_clock
      [ -e "$OB_SCRATCH/proof" ] || ob_write "$OB_SCRATCH/proof" "$(echo "no: $answer" | tr '\n' ' ')"
      sleep 30
      pod_prepare >/dev/null 2>&1
    fi
  done
}

# Prints what is wrong with the GPUs, if anything.
gpu_fault() {
  bounded=
  if command -v timeout >/dev/null; then bounded="timeout 90"; fi
  if ! said=$($bounded nvidia-smi -L 2>&1); then
    echo "nvidia-smi failed: $said"
  elif found=$(printf '%s\n' "$said" | grep -c '^GPU '); [ "$found" -lt "$OB_GPUS" ]; then
    echo "nvidia-smi lists $found of the $OB_GPUS GPUs"
  elif python=$(command -v python3 || command -v python); then
    $bounded "$python" -I -S -c '
import ctypes
try:
    cuda = ctypes.CDLL("libcuda.so.1")
except OSError:
    raise SystemExit
status: int = cuda.cuInit(0)
if status:
    print("CUDA does not initialise: cuInit gives error %d" % status)
' 2>/dev/null
    [ $? -ne 124 ] || echo "CUDA does not initialise: cuInit hangs"
  fi
}

echo "overbrainer: booting"
rm -rf "$OB_SCRATCH"
mkdir -p "${OB_SCRATCH%/*}" && mkdir -m 700 "$OB_SCRATCH"
ob_now
ob_write "$OB_SCRATCH/pod" "$OB_POD"
ob_read "$records/orders.$OB_POD" || line=$OB_ORDERS
ob_write "$OB_SCRATCH/orders" "$line"
ob_write "$OB_SCRATCH/boot" "$now"
ob_write "$OB_SCRATCH/path" "$PATH"
ob_note_start

# Sessions of the transport lack the image's environment, so it is saved for the job. This file
# comes last, as it tells the client that the rest is there.
(
  file=$OB_SCRATCH/environment
  # shellcheck disable=SC2046,SC2086
  unset $(env | sed -n 's/^\(OB_[A-Z0-9_]*\)=.*/\1/p') $ob_private
  export -p >"$file.new" && mv "$file.new" "$file"
)

(
  fault=
  if [ "$OB_GPUS" -gt 0 ] && [ ! -e "$OB_SCRATCH/started" ]; then fault=$(gpu_fault | tr '\n' ' '); fi
  ob_write "$OB_SCRATCH/gpus" "${fault:-ok}"
) &

(
  said=$(mkdir -p "$records" 2>&1 && pod_prepare 2>&1) || boot_failed "$said"
  prove_access &
  # Through a file, since a daemon would hold a pipe open.
  (transport_boot) >"$OB_SCRATCH/transport.log" 2>&1 || boot_failed "$(cat "$OB_SCRATCH/transport.log")"
) &
