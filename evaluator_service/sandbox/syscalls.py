"""The seccomp layer: an allow-list of system calls, compiled once and loaded by each child.

Nothing on the recorder's list can make a process, a thread or a socket, change a file's metadata,
or raise SIGKILL: not `kill`, nor a POSIX timer, `F_SETSIG`, a lowered CPU limit or `prctl`.
"""

import errno
import fcntl
import os
import signal
import socket
import struct
import tempfile
import termios

import pyseccomp
from pyseccomp import ALLOW, EQ, ERRNO, MASKED_EQ, Arg

from evaluator_service.sandbox import linux

_ALWAYS = """
    read readv pread64 write writev pwrite64 lseek close close_range dup dup2 dup3 ftruncate fsync fdatasync
    stat lstat fstat newfstatat statx access faccessat faccessat2 readlink readlinkat getdents64 getcwd
    chdir fchdir mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2
    brk mmap munmap mremap mprotect futex poll ppoll select pselect6 pause nanosleep clock_nanosleep
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall exit exit_group
    clock_gettime clock_getres gettimeofday time times getrusage getrlimit getrandom uname sysinfo
    getpid gettid getppid getuid geteuid getgid getegid getcpu sched_getaffinity getpriority
"""
_TO_RUN_PROGRAMS = """
    clone fork vfork execve wait4 waitid pipe pipe2 arch_prctl set_tid_address set_robust_list rseq
    madvise umask statfs fstatfs getpgrp getresuid getresgid getgroups sched_yield
"""
_FOR_THE_GPU = """
    ioctl fcntl flock prctl setrlimit capget fallocate fadvise64 sendfile copy_file_range preadv pwritev
    memfd_create eventfd eventfd2 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2
    timerfd_create timerfd_settime timerfd_gettime timer_create timer_settime timer_delete setitimer alarm
    mlock mlock2 munlock mlockall munlockall msync mincore membarrier mbind get_mempolicy set_mempolicy
    move_pages sched_setaffinity sched_getparam sched_setparam sched_getscheduler
    sched_setscheduler sched_getattr sched_get_priority_max sched_get_priority_min getpgid getsid
    rt_sigtimedwait rt_sigsuspend rt_sigpending get_robust_list pidfd_open getxattr lgetxattr fgetxattr
    listxattr llistxattr flistxattr link linkat symlink symlinkat
    bind listen accept accept4 shutdown getsockname getpeername getsockopt setsockopt
    sendto sendmsg recvfrom recvmsg
"""
# Landlock does not guard these. Build tools expect them to succeed, so they do, with no effect.
_IGNORED_FOR_THE_GPU = "chmod fchmod fchmodat utimensat"
_FILE_CONTROLS = (
    fcntl.F_DUPFD,
    fcntl.F_DUPFD_CLOEXEC,
    fcntl.F_GETFD,
    fcntl.F_SETFD,
    fcntl.F_GETFL,
    fcntl.F_SETFL,
)
_MADV_DONTNEED, _MADV_FREE, _MADV_HUGEPAGE = 4, 8, 14
_SOCKET_TYPE_MASK = 0xF
# Above any real process id. Each child puts its own in the compiled program.
_OWN_PID = 0x7E57AB1E


class SyscallFilter:
    def __init__(self, *, may_execute: bool, gpu: bool) -> None:
        self._rules = pyseccomp.SyscallFilter(ERRNO(errno.EPERM))
        self._rules.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.KILL_PROCESS)
        self._allow_basics()
        if may_execute or gpu:
            self._add(ALLOW, _TO_RUN_PROGRAMS)
        if gpu:
            self._allow_cuda()
        with tempfile.TemporaryFile() as file:
            self._rules.export_bpf(file)
            file.seek(0)
            self._bpf = file.read()

    def enforce(self) -> None:
        linux.load_seccomp(self._bpf.replace(struct.pack("I", _OWN_PID), struct.pack("I", os.getpid())))

    def _add(self, action: int, names: str, *conditions: Arg) -> None:
        for name in names.split():
            # An older libseccomp does not know the newest calls, which then stay refused.
            if pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name) != -1:
                self._rules.add_rule(action, name, *conditions)

    def _allow_basics(self) -> None:
        self._add(ALLOW, _ALWAYS)
        self._add(ERRNO(errno.ENOSYS), "clone3 openat2 fchmodat2")  # libc falls back to the older calls.
        self._add(ALLOW, "tgkill", Arg(0, EQ, _OWN_PID), Arg(2, EQ, signal.SIGABRT))
        self._add(ALLOW, "prlimit64", Arg(0, EQ, 0), Arg(2, EQ, 0))
        self._add(ALLOW, "setpriority", Arg(0, EQ, os.PRIO_PROCESS), Arg(1, EQ, 0))
        for name, flags in (("open", 1), ("openat", 2)):
            # Before Linux 6.2, Landlock lets a file that is opened only for reading be truncated.
            self._add(ALLOW, name, Arg(flags, MASKED_EQ, os.O_TRUNC, 0))
            for mode in (os.O_WRONLY, os.O_RDWR):
                self._add(ALLOW, name, Arg(flags, MASKED_EQ, os.O_ACCMODE, mode))
        for command in _FILE_CONTROLS:
            self._add(ALLOW, "fcntl", Arg(1, EQ, command))
        for request in (termios.FIOCLEX, termios.FIONCLEX, termios.FIONBIO, termios.TCGETS):
            self._add(ALLOW, "ioctl", Arg(1, EQ, request))
        for advice in (_MADV_DONTNEED, _MADV_FREE, _MADV_HUGEPAGE):
            self._add(ALLOW, "madvise", Arg(2, EQ, advice))

    def _allow_cuda(self) -> None:
        self._add(ALLOW, _FOR_THE_GPU)
        self._add(ERRNO(0), _IGNORED_FOR_THE_GPU)
        self._add(ALLOW, "prlimit64", Arg(0, EQ, 0))
        self._add(ALLOW, "tgkill", Arg(0, EQ, _OWN_PID))
        # The driver listens on a Unix socket and looks for its daemons' sockets, which may be absent.
        for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
            unix = Arg(0, EQ, socket.AF_UNIX), Arg(1, MASKED_EQ, _SOCKET_TYPE_MASK, kind)
            self._add(ALLOW, "socket socketpair", *unix)
        self._add(ERRNO(errno.ENOENT), "connect")
