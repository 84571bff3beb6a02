"""The process that joins a reply's last block of code with the earlier blocks that it needs."""

import builtins
import json
import re
import signal
import symtable
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field

from kernel_env.server.worker_loop import answer_requests

_DEFINITION = re.compile(r"^(?:def|class) (\w+)", re.MULTILINE)


@dataclass
class _Names:
    """The global names of one block."""

    defined: set[str] = field(default_factory=set)
    imported: set[str] = field(default_factory=set)
    # Used, but neither defined nor imported.
    missing: set[str] = field(default_factory=set)
    parses: bool = True


def join_needed(blocks: Sequence[str]) -> str:
    """The last block, after those that supply the names that it lacks, and the names that they lack."""
    last = len(blocks) - 1
    if not _names(blocks[last]).missing:
        return blocks[last]
    names = [_names(block) for block in blocks]
    # Of several drafts of a definition the latest counts, and one that parses beats one that does not.
    by_preference = sorted(range(len(blocks)), key=lambda place: names[place].parses)
    definers = {name: place for place in by_preference for name in names[place].defined}
    needed, pending = {last}, [last]
    while pending:
        found = {definers[name] for name in names[pending.pop()].missing if name in definers} - needed
        needed |= found
        pending += found
    # An import must come before its use, and most often a block that is needed anyway has it.
    importers: dict[str, int] = {}
    imported: set[str] = set()
    for place, block in enumerate(names):
        if place in needed:
            found = {importers[name] for name in block.missing - imported if name in importers}
            needed |= found
            imported.update(block.imported, *(names[each].imported for each in found))
        importers |= dict.fromkeys(block.imported, place)
    return "\n\n\n".join(blocks[place] for place in sorted(needed))


def _names(code: str) -> _Names:
    try:
        with warnings.catch_warnings(action="ignore"):
            module = symtable.symtable(code, "reply", "exec")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        # If such a block is needed, the model should hear of its syntax error and not of a missing name.
        return _Names(defined=set(_DEFINITION.findall(code)), parses=False)
    imported = {symbol.get_name() for symbol in module.get_symbols() if symbol.is_imported()}
    defined = {symbol.get_name() for symbol in module.get_symbols() if symbol.is_assigned()}
    used: set[str] = set()
    scopes = [module]
    while scopes:
        scope = scopes.pop()
        scopes += scope.get_children()
        used |= {each.get_name() for each in scope.get_symbols() if each.is_global() and each.is_referenced()}
    return _Names(defined, imported, used - defined - imported - vars(builtins).keys())


def main(cpu_limit_s: float) -> None:
    """Answers a JSON list of blocks with the module that they make."""

    def answer(request: bytes) -> bytes:
        signal.setitimer(signal.ITIMER_PROF, cpu_limit_s)
        module = join_needed(json.loads(request))
        signal.setitimer(signal.ITIMER_PROF, 0)
        return module.encode()

    answer_requests(answer)
