"""Time dtrain beside PyTorch, eager and compiled, on one GPU. It generates its data, and needs no network.

Each figure is the time of a step in the fastest epoch after the first. A run that fails leaves a gap and its last
lines, and the rest go on.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from cases import CASES, Case

HERE = Path(__file__).resolve().parent
EPOCHS = 3
PROGRAMS = ("dtrain", "torch", "torch-compile")


def write_data(folder: Path) -> None:
    sys.path.append(str(HERE.parent))
    from make_data import write_frames, write_label_map, write_table, write_utterances

    random = np.random.default_rng(0)
    labels = random.integers(0, 10, 12800)
    pixels = random.integers(0, 128, (10, 784))[labels] + random.integers(0, 128, (len(labels), 784))
    write_table(folder / "fashion-train.txt", labels, pixels.astype(np.uint8), "%d")
    write_frames(folder, random)
    write_utterances(folder, random)
    for count in {10, *(case.layers[-1] for case in CASES.values() if case.layers)}:
        write_label_map(folder / f"labels-{count}.txt", count)


def dtrain_command(case: Case, steps: int, folder: Path, options: argparse.Namespace) -> list[str]:
    changes = [f"SGD=[epochSize={case.frames * steps}]"]
    if case.layers:
        classes = case.layers[-1]
        changes.append(f"SimpleNetworkBuilder=[layerSizes={':'.join(map(str, case.layers))}]")
        changes.append(f'reader=[labels=[labelDim={classes};labelMappingFile="$DataDir$/labels-{classes}.txt"]]')
    return [
        *(sys.executable, "-m", "dtrain", f"configFile={HERE.parent}/jobs.cntk", f"command={case.job}"),
        *(f"ConfigDir={HERE.parent}", f"DataDir={folder}", f"OutDir={folder}/out", f"Epochs={EPOCHS}"),
        *(f"FramesPerStep={case.frames}", f"deviceId={options.device}", f"allowTF32={options.tf32}"),
        f"{case.job}=[{';'.join(changes)}]",
    ]


def torch_command(name: str, steps: int, folder: Path, options: argparse.Namespace) -> list[str]:
    device = "cpu" if options.device < 0 else f"cuda:{options.device}"
    settings = [f"--device={device}", f"--epochs={EPOCHS}", f"--steps={steps}", *["--tf32"] * options.tf32]
    return [sys.executable, str(HERE / "peer.py"), name, str(folder), *settings]


def epoch_time(command: list[str], seconds: float) -> float | None:
    if seconds < 1:
        print("  not run: the time limit has passed")
        return None
    path = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        ["timeout", "--signal=KILL", f"{seconds:.0f}", *command],
        env={**os.environ, "PYTHONPATH": path},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    times = [float(found) for found in re.findall(r"epochTime=([\d.e+-]+)s", done.stdout)]
    if done.returncode or len(times) < EPOCHS or "Using the CPU" in done.stdout:
        print(f"  no figure; the run ended with status {done.returncode}:\n{done.stdout[-1500:]}")
        return None
    return min(times[1:])


def measure(name: str, folder: Path, options: argparse.Namespace, deadline: float) -> dict[str, float | None]:
    """Milliseconds a step, for each program."""
    steps = options.steps or CASES[name].steps
    eager = torch_command(name, steps, folder, options)
    commands = dtrain_command(CASES[name], steps, folder, options), eager, [*eager, "--compile"]
    figures = {}
    for program, command in zip(PROGRAMS, commands, strict=True):
        print(f"{name}: {program}", flush=True)
        seconds = epoch_time(command, deadline - time.monotonic())
        figures[program] = seconds and 1000 * seconds / steps
    return figures


def table_row(name: str, figures: dict[str, float | None]) -> str:
    own, *peers = figures.values()
    ratio = f"{min(peers) / own:.2f}" if all(figures.values()) else "-"
    cells = [f"{figure:.3f}" if figure else "-" for figure in figures.values()]
    return f"| {' | '.join([name, *cells, ratio, f'{CASES[name].target:g}'])} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--device", type=int, default=0, help="the GPU's number, or -1 to try the script on the CPU")
    parser.add_argument("--tf32", action="store_true", help="for all programs")
    parser.add_argument("--steps", type=int, help="in an epoch, instead of each case's own number")
    parser.add_argument("--time-limit", type=float, default=465, help="seconds for everything")
    options = parser.parse_args()
    deadline = time.monotonic() + options.time_limit

    with tempfile.TemporaryDirectory() as folder:
        write_data(Path(folder))
        results = {name: measure(name, Path(folder), options, deadline) for name in options.cases}
    print(f"\nMilliseconds a step, in {'TF32' if options.tf32 else 'float32'}:\n")
    print(f"| {' | '.join(['Case', *PROGRAMS, 'Ratio', 'Target'])} |\n|{'---|' * (len(PROGRAMS) + 3)}")
    print("\n".join(table_row(name, figures) for name, figures in results.items()))
    return int(not all(figure for figures in results.values() for figure in figures.values()))


if __name__ == "__main__":
    sys.exit(main())
