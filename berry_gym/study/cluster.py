"""Runs jobs on a Ray cluster."""

from __future__ import annotations

import socket
from collections.abc import Generator
from itertools import islice
from typing import Any

from berry_gym.extras import require
from berry_gym.study.store import Job, Outcome

WORKER_BYTES = 5 * 2**29
"""A NARS agent that is being scored runs two ONA processes of 1 GiB each."""


def check_cluster(address: str) -> None:
    """Ray itself would try a wrong address for minutes."""
    require("ray", "ray")
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise ValueError(f"{address!r} is not an address. Give the head node's HOST:PORT, which `ray start` prints.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except OSError as error:
        raise ConnectionError(f"No Ray cluster answers at {address} ({error}). Start one with `ray start`.") from None


def on_ray(jobs: list[Job], workers: int | None, address: str) -> Generator[Outcome]:
    """Every node needs the same berry-gym and the same agents. A job whose worker dies is tried once more.

    If the caller has connected to a cluster already, that connection is used and left open.
    """
    ray = require("ray", "ray")
    connects = not ray.is_initialized()
    if connects:
        ray.init(address, log_to_driver=False, logging_level="error")
    try:
        # Ray starts a run only where there is memory for it, and would wait for ever for more than any node has.
        memory = min(WORKER_BYTES, max(node["Resources"].get("memory", 0) for node in ray.nodes()))
        task = ray.remote(num_cpus=1, memory=memory, max_retries=1)(Job.attempt)
        waiting = iter(jobs)
        running: dict[Any, Job] = {}
        while True:
            room = workers or 2 * int(ray.cluster_resources().get("CPU", 1))
            running |= {task.remote(job): job for job in islice(waiting, max(0, room - len(running)))}
            if not running:
                return
            (finished,), _ = ray.wait(list(running))
            job = running.pop(finished)
            try:
                yield ray.get(finished)
            except ray.exceptions.RayError as error:
                yield job.failed(f"Ray lost it: {type(error).__name__}.", str(error))
    finally:
        if connects:
            ray.shutdown()
