"""The Landlock layer: read libraries, write one scratch folder, and reach no other process."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

import py_landlock
from py_landlock import AccessFs, abi

from evaluator_service.sandbox.readable import ReadablePaths

# Linux 5.19. Before it no file can move between folders, which Triton's cache needs.
_MINIMUM_ABI = 2
_READ = AccessFs.READ_FILE | AccessFs.READ_DIR
_WRITE = AccessFs.WRITE_FILE | AccessFs.TRUNCATE
_MANAGE = AccessFs.MAKE_REG | AccessFs.MAKE_DIR | AccessFs.REMOVE_FILE | AccessFs.REMOVE_DIR | AccessFs.REFER
_FOR_FILES = AccessFs.READ_FILE | _WRITE | AccessFs.EXECUTE | AccessFs.IOCTL_DEV

_Rule = tuple[Path, AccessFs]


def has_landlock() -> bool:
    try:
        return py_landlock.get_abi_version() >= _MINIMUM_ABI
    except (py_landlock.LandlockError, OSError):
        return False


class FileRules:
    """Two rule sets, of which both must allow an access.

    The long one, which leaves out the solutions, is built once. The short one, which leaves out the
    other children's scratch folders, is built by each child.
    """

    def __init__(self, readable: ReadablePaths, scratch_root: Path, *, may_execute: bool, gpu: bool) -> None:
        self._abi = py_landlock.get_abi_version()
        self._gpu = gpu
        read = _READ | AccessFs.EXECUTE if may_execute or gpu else _READ
        self._in_scratch = _READ | _WRITE | _MANAGE
        common = [(folder, AccessFs.READ_DIR) for folder in readable.listable]
        common.append((Path(os.devnull), _READ | _WRITE))
        if gpu:
            self._in_scratch |= AccessFs.EXECUTE | AccessFs.MAKE_SYM | AccessFs.MAKE_SOCK
            devices = [*Path("/dev").glob("nvidia*"), *Path("/dev").glob("dxg")]
            common += [(device, _READ | _WRITE | AccessFs.IOCTL_DEV) for device in devices]
            common += [(Path("/dev"), AccessFs.READ_DIR), (Path("/dev/random"), _READ)]
        long_rules = [*common, *((path, read) for path in readable.without_hidden())]
        long_rules.append((scratch_root, self._in_scratch))
        if gpu:
            long_rules.append((Path("/proc"), _WRITE))
        self._long_set = self._create()
        self._add(self._long_set, self._open(long_rules))
        self._short_rules = list(self._open([*common, *((tree, read) for tree in readable.trees)], keep=True))

    def enforce(self, scratch: Path) -> None:
        short_set = self._create()
        self._add(short_set, self._short_rules)
        self._add(short_set, self._open([(scratch, self._in_scratch)]))
        if self._gpu:
            # CUDA names its threads through /proc. The rule lasts only while the folder is held open.
            self._add(short_set, self._open([(Path("/proc/self"), _WRITE)], keep=True))
        for rule_set in (self._long_set, short_set):
            py_landlock.restrict_self(rule_set, None)
            os.close(rule_set)
        for rule in self._short_rules:
            os.close(rule.parent_fd)

    def _create(self) -> py_landlock.RulesetFd:
        handled = py_landlock.RulesetAttr()
        handled.handled_access_fs = abi.get_supported_fs(self._abi)
        handled.handled_access_net = abi.get_supported_net(self._abi)
        handled.scoped = abi.get_supported_scope(self._abi)
        return py_landlock.create_ruleset(handled)

    def _open(self, rules: Iterable[_Rule], *, keep: bool = False) -> Iterable[py_landlock.PathBeneathAttr]:
        for path, access in rules:
            try:
                fd = os.open(path, os.O_PATH)
            except FileNotFoundError:
                continue
            if not stat.S_ISDIR(os.fstat(fd).st_mode):
                access &= _FOR_FILES
            rule = py_landlock.PathBeneathAttr()
            rule.allowed_access = access & abi.get_supported_fs(self._abi)
            rule.parent_fd = fd
            if rule.allowed_access:
                yield rule
            if not (keep and rule.allowed_access):
                os.close(fd)

    @staticmethod
    def _add(rule_set: py_landlock.RulesetFd, rules: Iterable[py_landlock.PathBeneathAttr]) -> None:
        for rule in rules:
            py_landlock.add_rule(rule_set, rule)
