"""What `dtrain doctor` learns from each rank about its host, and what looks wrong in all that."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypedDict

from dtrain.commands.doctor.software import NOT_INSTALLED
from dtrain.monitoring.amounts import counted


class Place(TypedDict):
    """One rank. `gpus` is how many it sees, `bus` the address of its own, and `faults` what it failed to do."""

    rank: int
    host: str
    software: dict[str, str]
    cores: list[int]
    host_cores: int
    memory: int
    threads: int
    gpus: int
    device: str
    bus: str
    faults: list[str]


def by_host(places: Sequence[Place]) -> dict[str, list[Place]]:
    hosts = defaultdict(list)
    for place in places:
        hosts[place["host"]].append(place)
    return hosts


def find_concerns(places: Sequence[Place]) -> Iterator[str]:
    hosts = by_host(places)
    for host, ranks in hosts.items():
        yield from (f"{host}: {fault}" for fault in dict.fromkeys(each for place in ranks for each in place["faults"]))
        yield from _concerns_of_cores(host, ranks)
        yield from _concerns_of_gpus(host, ranks, len(places))
    for part in places[0]["software"]:
        users: dict[str, dict[str, None]] = defaultdict(dict)
        for place in places:
            users[place["software"].get(part, NOT_INSTALLED)][place["host"]] = None
        if len(users) > 1:
            yield f"{part} differs: " + "; ".join(f"{text} on {', '.join(names)}" for text, names in users.items())
    if len({bool(place["bus"]) for place in places}) > 1:
        yield "some ranks compute on a GPU and others on the CPU, so all will wait for those"
    elif not places[0]["bus"] and len(threads := sorted({place["threads"] for place in places})) > 1:
        yield f"ranks have from {threads[0]} to {threads[-1]} threads, and all will wait for the slowest"


def _concerns_of_cores(host: str, ranks: Sequence[Place]) -> Iterator[str]:
    cores = len({core for place in ranks for core in place["cores"]})
    threads, present = sum(place["threads"] for place in ranks), ranks[0]["host_cores"]
    if threads > cores:
        remedy = "Start fewer ranks there" if len(ranks) > cores else "Lower numCPUThreads or OMP_NUM_THREADS"
        yield f"{host} is oversubscribed: {counted(threads, 'thread')} share {counted(cores, 'core')}. {remedy}."
    elif 2 * cores < present and not ranks[0]["bus"]:
        yield (
            f"{host} has {present} cores, but its ranks are bound to {cores}. Unless that is your allocation, "
            "give mpiexec --bind-to none, or ask the scheduler for more cores for each task."
        )


def _concerns_of_gpus(host: str, ranks: Sequence[Place], all_ranks: int) -> Iterator[str]:
    software, buses = ranks[0]["software"], [place["bus"] for place in ranks if place["bus"]]
    if software["CUDA driver"] != NOT_INSTALLED and software["CuPy"] == NOT_INSTALLED:
        yield f"{host} has an NVIDIA driver but no CuPy. To use its GPUs, install dtrain[cuda13] or dtrain[cuda12]."
    if len(set(buses)) < len(buses):
        yield f"{len(buses)} ranks share {counted(len(set(buses)), 'GPU')} on {host}, which also rules out NCCL"
    elif buses and all_ranks > 1 and software["NCCL"] == NOT_INSTALLED:
        yield f"{host} has no NCCL, so gradients go through host memory"
