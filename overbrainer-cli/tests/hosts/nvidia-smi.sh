#!/bin/sh
# Has the GPUs of /mnt/gpus, on which other programs use those of /mnt/used.
[ -s /mnt/gpus ] || { echo "No devices were found"; exit 6; }
case $1 in
  -L) sed 's/^/GPU /' /mnt/gpus ;;
  --query-gpu=index,uuid,name,memory.total,memory.used) cat /mnt/gpus ;;
  --query-compute-apps=gpu_uuid) cat /mnt/used ;;
  '') echo "| NVIDIA-SMI 550.54.15    Driver Version: 550.54.15    CUDA Version: 12.4     |" ;;
  *) exit 2 ;;
esac
