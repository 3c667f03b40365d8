"""Numbers, sizes and times as people read them."""


def short_number(value: float, digits: int = 3) -> str:
    """As in 0.0123, 456 and 78.9k."""
    rounded = float(f"{value:.{digits}g}")
    for power, letter in ((12, "T"), (9, "G"), (6, "M"), (3, "k")):
        if 10**power <= abs(rounded) < 10 ** (power + 3):
            return f"{rounded / 10**power:g}{letter}"
    return f"{rounded:g}"


def clock_time(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def in_bytes(count: float) -> str:
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count >= 1 << power:
            return f"{count / (1 << power):.1f} {unit}"
    return f"{count:.0f} B"
