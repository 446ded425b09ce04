"""Adds up 1, 2, ... over all processes with MPI, and has each write the sum down."""

from pathlib import Path

from mpi4py import MPI

rank: int = MPI.COMM_WORLD.rank
total: int = MPI.COMM_WORLD.allreduce(rank + 1)
print(f"rank {rank} of {MPI.COMM_WORLD.size}: the sum is {total}")
Path(f"sum-{rank}.txt").write_text(f"{total}\n")
