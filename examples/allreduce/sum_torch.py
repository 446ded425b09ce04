"""Adds up 1, 2, ... over all processes with PyTorch, and has each write the sum down."""

import os
from pathlib import Path

import torch
import torch.distributed as dist

on_gpu: bool = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
dist.init_process_group("nccl" if on_gpu else "gloo")
rank: int = dist.get_rank()
total = torch.tensor(rank + 1, device=device)
dist.all_reduce(total)
print(f"rank {rank} of {dist.get_world_size()}: the sum is {total.item()}")
Path(f"sum-{rank}.txt").write_text(f"{total.item()}\n")
dist.destroy_process_group()
