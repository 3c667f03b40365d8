"""What the subcommands print: text, tables and amounts."""

import sys
from collections.abc import Collection, Sequence


def show(text: str) -> None:
    """Prints to standard output. Bytes of the user's files that are not UTF-8 come out as they went in."""
    sys.stdout.buffer.write(f"{text}\n".encode(errors="surrogateescape"))
    sys.stdout.buffer.flush()


def table(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> str:
    """Indented columns. Those whose numbers are in `right` are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def line(row: Sequence[str]) -> str:
        cells = (cell.rjust(widths[n]) if n in right else cell.ljust(widths[n]) for n, cell in enumerate(row))
        return f"  {'  '.join(cells)}".rstrip()

    return "\n".join(map(line, rows))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def in_bytes(count: float) -> str:
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count >= 1 << power:
            return f"{count / (1 << power):.1f} {unit}"
    return f"{count:.0f} B"
