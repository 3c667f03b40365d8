"""Which of the keys that nothing has read deserve a warning."""

import difflib
import re
from collections.abc import Iterator, Sequence

from dtrain.config import Block, Setting
from dtrain.errors import suggestion

# Where not all has been read, a key must be this much like a valid one to count as misspelt.
_NEARLY_THE_SAME = 0.9
# Keys that are copied from one CNTK job to the next, wherever they stand: its tuning, tracing and leftovers.
_CUSTOMARY_KEYS = frozenset(
    key.lower()
    for key in (
        *("lockGPU", "shareNodeValueMatrices", "traceGPUMemoryAllocations", "prefetch", "distributedMBReading"),
        *("traceNodeNamesReal", "traceNodeNamesCategory", "traceNodeNamesSparse", "currentDirectory", "deviceId"),
        *("initOnCPUOnly", "addPrior", "defaultHiddenActivity"),
    )
)
_VARIABLE = re.compile(r"\$([^$\s]+)\$")


def unread_key_warnings(top: Block, unfinished: Sequence[Block]) -> Iterator[str]:
    """`unfinished` blocks were not read to the end, so a key in them or above them may yet have its use."""
    unread = top.unread_keys()
    variables = {name.lower() for setting in unread for name in _VARIABLE.findall(setting.text())}
    has_unused_blocks = any(setting.is_block and setting.owner.parent is None for setting in unread)
    unsure = {block.table for innermost in unfinished for block in innermost.lineage()}
    inside_unsure = {block.table for block in unfinished}
    for setting in unread:
        block, key = setting.owner, setting.key.lower()
        is_top = block.parent is None
        if key in _CUSTOMARY_KEYS or (is_top and key in variables):
            continue
        valid = {name.lower(): name for name in block.valid_keys()}
        if key in valid:
            if is_top and setting.location.line is None and not setting.is_block:
                yield _warning(setting, " Each block that reads this key has its own value, so set it there.")
            continue
        is_unsure = block.table in unsure or any(outer.table in inside_unsure for outer in block.lineage())
        if is_top:  # other commands, their variables, and the folders that run scripts pass to every job
            is_unsure |= bool(unfinished) or has_unused_blocks or key.endswith("dir")
        if not is_unsure or (
            not (is_top and setting.is_block) and difflib.get_close_matches(key, valid, 1, _NEARLY_THE_SAME)
        ):
            yield _warning(setting, suggestion(key, valid.values()))


def _warning(setting: Setting, advice: str) -> str:
    place = f"in '{setting.owner.name}'" if setting.owner.parent else "at the top level"
    return f"{setting.location}: the key '{setting.key}' {place} has no effect.{advice}"
