"""Real jobs of several ranks: gloo on loopback, one thread each."""

import os
import sys

import torch
from torch import distributed, multiprocessing


def run_job(count, folder, work, *arguments):
    """Each rank's result of `work(*arguments)`."""
    multiprocessing.spawn(_rank, (count, folder, work, arguments), count)
    return [torch.load(folder / f"rank{index}.pt", weights_only=False) for index in range(count)]


def _rank(index, count, folder, work, arguments):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", (folder / "rendezvous").as_uri(), rank=index, world_size=count)
    torch.save(work(*arguments), folder / f"rank{index}.pt")
    distributed.destroy_process_group()
