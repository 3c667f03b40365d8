"""Numbers and times in few characters."""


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
