"""Places in the user's code, and the chain of calls that led to each."""

from dataclasses import dataclass, field
from itertools import groupby

from dtrain.errors import DtrainError, Location

_CALLS_SHOWN = 12
_CHARACTERS_SHOWN = 200


@dataclass(frozen=True)
class Site(Location):
    """A line and its text. While it is evaluated it has a `caller`, and a `callee` if it is a call itself."""

    text: str = field(default="", compare=False, repr=False)
    caller: "Site | None" = field(default=None, compare=False, repr=False)
    callee: str = ""

    def reached_from(self, caller: "Site | None", callee: str = "") -> "Site":
        return Site(self.file, self.line, self.text, caller, callee)


def explained(error: DtrainError) -> DtrainError:
    """The error with its source line and its chain of calls, the innermost first."""
    site = error.location
    if not isinstance(site, Site):
        return error
    calls = []
    call = site if site.callee else site.caller
    while call is not None:
        calls.append(call)
        call = call.caller
    lines = []
    for call, repeats in groupby(calls):
        count = len(list(repeats))
        lines.append(f"  in {call.callee}, called at {call}" + (f" ({count} times)" if count > 1 else ""))
    if len(lines) > _CALLS_SHOWN:
        lines[_CALLS_SHOWN // 2 : -_CALLS_SHOWN // 2] = ["  ..."]
    source = site.text.strip()[:_CHARACTERS_SHOWN]
    return DtrainError("\n".join([error.message, f"    {source}", *lines]), site)
