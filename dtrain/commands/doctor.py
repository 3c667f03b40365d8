"""`dtrain doctor`: each host's libraries, cores and devices, how fast the ranks exchange, and what looks wrong."""

import os
import statistics
import time
from collections.abc import Iterator, Sequence

import numpy as np

from dtrain.backends import Backend, create_backend
from dtrain.backends.cuda import libraries
from dtrain.commands.arguments import load_job
from dtrain.commands.hosts import NOT_INSTALLED, Place, by_host, find_concerns, find_software
from dtrain.commands.output import show, table
from dtrain.config import Block, parse_text
from dtrain.errors import DtrainError
from dtrain.job import JobLog
from dtrain.job.devices import CPU, Devices, DeviceSettings
from dtrain.job.threads import choose_threads, usable_cores
from dtrain.monitoring.amounts import counted, in_bytes
from dtrain.parallel import Communicator
from dtrain.parallel.transport import Transport, open_device_transport

_MESSAGE_BYTES = (4, 1 << 16, 1 << 20, 1 << 25)
_SECONDS_EACH = 0.3
_REPEATS = range(3, 200)
_SLOW_LATENCY = 1e-3  # seconds
_SLOW_BANDWIDTH = 200 << 20  # bytes a second; above what gigabit Ethernet can give


def run(arguments: Sequence[str], communicator: Communicator, job_log: JobLog) -> None:
    """The arguments are those of a job, of which the keys for threads and devices count."""
    job_log.start(resumes=False)
    top = load_job(arguments, "dtrain doctor") if arguments else parse_text("", "the arguments")
    place, backend = _examine(top, communicator)
    places: list[Place] = communicator.gather_all(place)
    if communicator.rank == 0:
        show("\n".join(line for host, ranks in by_host(places).items() for line in _host_lines(host, ranks)))

    concerns = list(find_concerns(places))
    if communicator.size > 1:
        on_gpus = any(place["bus"] for place in places)
        transport = open_device_transport(communicator, backend) if on_gpus else communicator
        times = {size: _time_sum(size, transport, backend, communicator) for size in _MESSAGE_BYTES}
        concerns += _concerns_of_exchange(times)
        exchange = f"All-reduce over {communicator.size} ranks{' from GPU memory' * on_gpus}\n{_exchange_table(times)}"
    elif place["software"]["MPI"] == NOT_INSTALLED:
        exchange = "One process needs no MPI. For more, load your cluster's MPI module, or run 'pip install mpich'."
    else:
        exchange = "There is one rank, so no all-reduce was measured. For that, run 'mpiexec -n RANKS dtrain doctor'."
    if communicator.rank == 0:
        verdict = [f"WARNING: {concern}" for concern in concerns] or ["Nothing looks wrong."]
        show("\n".join([exchange, "", *verdict]))


def _examine(top: Block, communicator: Communicator) -> tuple[Place, Backend]:
    """Takes threads and a device as a job would. A rank whose device fails says so, and goes on without."""
    DeviceSettings.read(top)  # a mistake in the keys is no fault of the host
    threads = choose_threads(top, communicator)
    devices = Devices(communicator, np.dtype(np.float32), threads)
    gpus, device, bus, faults = 0, CPU, "", []
    backend = create_backend("reference", np.float32)
    try:
        gpus, chosen = devices.gpus or 0, devices.choose(top)
        if chosen != CPU:
            backend, device = devices.backend(top), chosen
            bus = libraries.load_libraries().runtime.deviceGetPCIBusId(device)
    except (DtrainError, ImportError) as error:
        faults.append(str(error))
    place = Place(
        rank=communicator.rank,
        host=communicator.host,
        software=find_software(),
        cores=usable_cores(),
        host_cores=os.cpu_count() or 1,
        memory=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        threads=threads,
        gpus=gpus,
        device="CPU" if device == CPU else f"GPU {device}",
        bus=bus,
        faults=faults,
    )
    return place, backend


def _host_lines(host: str, ranks: Sequence[Place]) -> Iterator[str]:
    first = ranks[0]
    yield f"Host {host}: {counted(first['host_cores'], 'core')}, {in_bytes(first['memory'])} of memory"
    rows = list(first["software"].items())
    for place in ranks:
        device = f"{place['device']} at {place['bus']}" if place["bus"] else place["device"]
        threads = f"{counted(place['threads'], 'thread')} on cores {_ranges(place['cores'])}"
        rows.append((f"Rank {place['rank']}", f"{device}, {threads}, sees {counted(place['gpus'], 'GPU')}"))
    yield f"{table(rows)}\n"


def _ranges(numbers: Sequence[int]) -> str:
    """Rising numbers as in "0-3,8"."""
    present = set(numbers)
    firsts, lasts = ([number for number in numbers if number + step not in present] for step in (-1, 1))
    return ",".join(
        f"{first}-{last}" if first < last else str(first) for first, last in zip(firsts, lasts, strict=True)
    )


def _time_sum(size: int, transport: Transport, backend: Backend, communicator: Communicator) -> float:
    """The median seconds for an all-reduce of so many bytes, on the slowest rank."""
    array = backend.zeros(size // backend.dtype.itemsize)

    def median_of(repeats: int) -> float:
        communicator.barrier()
        times = []
        for _ in range(repeats):
            started = time.perf_counter()
            transport.start_sum(array).wait()
            backend.synchronize()
            times.append(time.perf_counter() - started)
        return float(max(communicator.gather_all(statistics.median(times))))

    median_of(1)  # connections and pages are set up on first use
    return median_of(min(max(int(_SECONDS_EACH / median_of(1)), _REPEATS.start), _REPEATS.stop))


def _exchange_table(times: dict[int, float]) -> str:
    rows = [
        (
            in_bytes(size),
            f"{seconds * 1e6:,.0f} us",
            "latency" if size == min(times) else f"{in_bytes(size / seconds)}/s",
        )
        for size, seconds in times.items()
    ]
    return table([("Size", "Time", "Bandwidth"), *rows], right=[0, 1, 2])


def _concerns_of_exchange(times: dict[int, float]) -> Iterator[str]:
    if (latency := times[min(times)]) > _SLOW_LATENCY:
        yield f"an all-reduce takes at least {latency * 1e3:.1f} ms. Are the cores busy with other work?"
    if (bandwidth := max(times) / times[max(times)]) < _SLOW_BANDWIDTH:
        yield (
            f"an all-reduce moves only {in_bytes(bandwidth)} a second. If there is a faster network, MPI is not "
            "using it; if not, consider gradientBits=1 or BlockMomentumSGD."
        )
