"""The few system calls that Python's standard library lacks."""

import ctypes
import errno
import os
import signal
import struct
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_PR_SET_DUMPABLE = 4
_PR_SET_SECCOMP = 22
_PR_SET_NO_NEW_PRIVS = 38
_SECCOMP_MODE_FILTER = 2
_CAPABILITY_VERSION_3 = 0x20080522
_BPF_INSTRUCTION_BYTES = 8
_MADV_COLLAPSE = 25
_HUGE_PAGE_BYTES = 2**21

_libc = ctypes.CDLL(None, use_errno=True)


class _FilterProgram(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def _check(result: int, call: str) -> None:
    if result != 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{call}: {os.strerror(code)}")


def _prctl(option: int, first: int, second: int = 0) -> None:
    _check(_libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))), f"prctl({option})")


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def forbid_core_dumps() -> None:
    """RLIMIT_CORE alone does not stop a dump that is piped to a crash reporter."""
    _prctl(_PR_SET_DUMPABLE, 0)


def drop_privileges() -> None:
    """Gives up every capability for good. The user id stays, so that Python's files stay readable."""
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    _check(_libc.capset(struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24)), "capset")


def has_seccomp() -> bool:
    try:
        _prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, 0)
    except OSError as error:
        return error.errno == errno.EFAULT  # It got as far as reading the null program.
    return False


def load_seccomp(bpf: bytes) -> None:
    program = _FilterProgram(len(bpf) // _BPF_INSTRUCTION_BYTES, bpf)
    _prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(program))


def use_huge_pages() -> None:
    """Moves the heap to huge pages where the kernel can, which leaves `fork` and `exit` far less to do."""
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, permissions, _, _, _, *name = line.split()
        if permissions == b"rw-p" and name in ([], [b"[heap]"]):
            start, end = (int(address, 16) for address in span.split(b"-"))
            # One page at a time, since the call gives up at the first one that was never touched.
            for page in range(
                start + -start % _HUGE_PAGE_BYTES, end - _HUGE_PAGE_BYTES + 1, _HUGE_PAGE_BYTES
            ):
                _libc.madvise(ctypes.c_void_p(page), ctypes.c_size_t(_HUGE_PAGE_BYTES), _MADV_COLLAPSE)
