#!/bin/sh
# A pretend nvidia-smi. Utilisation is whatever /tmp/gpu-utilization holds.
read -r broken count name </var/lib/emulator/gpus
if "$broken"; then
    echo 'Failed to initialize NVML: Unknown Error'
    exit 255
fi
if [ "$count" -eq 0 ]; then
    echo 'No devices were found'
    exit 6
fi
utilization=
[ ! -r /tmp/gpu-utilization ] || read -r utilization </tmp/gpu-utilization
index=0
while [ "$index" -lt "$count" ]; do
    case $* in
    '' | -L | --list-gpus) printf 'GPU %d: %s (UUID: GPU-00000000-0000-0000-0000-%012d)\n' "$index" "$name" "$index" ;;
    *--query-gpu=utilization.gpu\ *) echo "${utilization:-0}" ;;
    *--query-gpu=name\ *) echo "$name" ;;
    *)
        echo "the emulator's nvidia-smi does not know: $*" >&2
        exit 2
        ;;
    esac
    index=$((index + 1))
done
