"""Small jobs whose results are held against those of CNTK 1.7.2. README.md describes a case."""

import re
import shutil
import tomllib
from pathlib import Path

import pytest

from jobs import run_dtrain

CASES = Path(__file__).parent / "cases"
NAMES = sorted(path.parent.relative_to(CASES).as_posix() for path in CASES.glob("*/*/case.toml"))

NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
CLOSING_LINE = re.compile(
    r"(?:Finished Epoch\[\s*(?P<epoch>\d+) of \d+\]: \[(?P<phase>\w+)\]|Final Results:)(?P<rest>.*)"
)
CRITERION = re.compile(r"([^\s;]+) = ([^\s;%]+)(%?) \* (\d+)")
COUNTER = re.compile(rf"(totalSamplesSeen|learningRatePerSample) = ({NUMBER})")
PIECE = re.compile(rf"(?P<number>(?<![\w.]){NUMBER}(?![\w.]))|[\w.]+|\S")


@pytest.mark.parametrize("name", NAMES)
def test_case(name, tmp_path, pytestconfig):
    folder = CASES / name
    case = tomllib.loads((folder / "case.toml").read_text(encoding="utf-8"))
    shutil.copytree(folder, tmp_path, ignore=shutil.ignore_patterns("expected"), dirs_exist_ok=True)
    (tmp_path / "out").mkdir(exist_ok=True)
    device = pytestconfig.getoption("--device")
    log = "".join(run_step(step, tmp_path, [f"deviceId={device}"] if device else []) for step in case["run"])

    last = {name: mean for line in CLOSING_LINE.finditer(log) for name, mean, _ in criteria(line["rest"])}
    for criterion, bound in case.get("at_most", {}).items():
        assert last[criterion] <= bound, criterion
    produced = {name: as_text((tmp_path / "out" / name).read_bytes()) for name in case.get("compare", [])}
    if case.get("metrics", True):
        produced["metrics.txt"] = metrics(log)
    for file, text in produced.items():
        expected = folder / "expected" / file
        wanted = expected.read_text(encoding="utf-8") if expected.exists() else ""
        assert_alike(file, text, wanted, rel=case.get("rtol", 1e-4), abs=case.get("atol", 1e-6))


def run_step(step, folder, more_arguments):
    run = run_dtrain([*step["args"], *more_arguments], folder, step.get("ranks", 1))
    said = run.failed() if step.get("fails") else run.succeeded()
    for word in step.get("says", []):
        pattern = rf"(?<![\d.]){word}(?!\.?\d)" if word.isdigit() else re.escape(word)
        assert re.search(pattern, said, re.IGNORECASE), f"{word!r} is not in: {said}"
    return run.output


def criteria(text):
    """Name, mean and number of samples for each criterion in a line of the log."""
    return [(name, float(mean) / (100 if sign else 1), count) for name, mean, sign, count in CRITERION.findall(text)]


def metrics(log):
    """The figures that close each epoch and each test, in the form of `expected/metrics.txt`."""
    lines = []
    for line in CLOSING_LINE.finditer(log):
        title = f"epoch {line['epoch']} {line['phase']}" if line["epoch"] else "final"
        means = [f"{name} {mean:.9g} * {count}" for name, mean, count in criteria(line["rest"])]
        lines.append("; ".join([title, *means, *map(" ".join, COUNTER.findall(line["rest"]))]))
    return "\n".join(lines)


def as_text(data):
    """A binary file is recorded as a line for each byte."""
    return "\n".join(f"x{byte:02x}" for byte in data) if b"\0" in data else data.decode(errors="replace")


def assert_alike(file, text, wanted, **tolerance):
    """Blank lines and spacing do not count, and only numbers that are not both whole may differ."""
    lines, wanted_lines = ([line for line in each.splitlines() if line.strip()] for each in (text, wanted))
    for line, wanted_line in zip(lines, wanted_lines, strict=False):
        pieces, wanted_pieces = list(PIECE.finditer(line)), list(PIECE.finditer(wanted_line))
        alike = len(pieces) == len(wanted_pieces) and all(
            are_alike(*pair, tolerance) for pair in zip(pieces, wanted_pieces, strict=True)
        )
        assert alike, f"{file}:\n  dtrain: {line[:300]}\n  CNTK:   {wanted_line[:300]}"
    assert len(lines) == len(wanted_lines), file


def are_alike(piece, wanted, tolerance):
    if piece[0] == wanted[0] or not (piece["number"] and wanted["number"]):
        return piece[0] == wanted[0]
    if piece[0].isdigit() and wanted[0].isdigit():
        return int(piece[0]) == int(wanted[0])
    return float(piece[0]) == pytest.approx(float(wanted[0]), **tolerance)
