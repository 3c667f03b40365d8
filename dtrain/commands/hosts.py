"""What `dtrain doctor` learns from each rank about its host, and what looks wrong in all that."""

import ctypes
import importlib.util
import platform
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import TypedDict

from threadpoolctl import threadpool_info

from dtrain.backends.cuda import libraries
from dtrain.monitoring.amounts import counted

NOT_INSTALLED = "not installed"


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


def find_software() -> dict[str, str]:
    """The version of each part that the ranks of a job should have in common."""
    blas = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    return {
        "dtrain": version("dtrain"),
        "Python": platform.python_version(),
        "NumPy": version("numpy"),
        "llvmlite": version("llvmlite"),
        "BLAS": ", ".join(f"{pool['internal_api']} {pool['version']}" for pool in blas) or "not found",
        "MPI": _mpi_version(),
        **_gpu_software(),
    }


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


def _mpi_version() -> str:
    """Loads the library without starting it, which outside a launcher may fail or hang."""
    try:
        import mpi4py

        mpi4py.rc.initialize = False
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        return NOT_INSTALLED
    name, numbers = MPI.get_vendor()
    return f"{name} {'.'.join(map(str, numbers))}, with mpi4py {mpi4py.__version__}"


def _gpu_software() -> dict[str, str]:
    found = {"CUDA driver": _driver_version(), "CuPy": NOT_INSTALLED, "NCCL": NOT_INSTALLED}
    if importlib.util.find_spec("cupy"):
        try:
            found["CuPy"] = importlib.import_module("cupy").__version__
            if nccl := libraries.load_nccl():
                number = nccl.get_version()
                found["NCCL"] = f"{number // 10000}.{number // 100 % 100}.{number % 100}"
        except ImportError as error:
            found["CuPy"] = f"cannot be imported: {' '.join(str(error).split())[:200]}"
    return found


def _driver_version() -> str:
    """The newest CUDA that the NVIDIA driver serves."""
    number = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(number))
    except OSError:
        return NOT_INSTALLED
    return f"for CUDA {number.value // 1000}.{number.value % 1000 // 10}"
