"""Which files a confined child may read: Python and its libraries, but no solutions and no user's files."""

import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

# Our packages that hold, or may quote, the tasks' solutions.
_HIDDEN_PACKAGES = ("env_service", "kernel_env_cli", "trainer")
_SYSTEM_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib")
_SYSTEM_FILES = ("/etc/ld.so.cache", "/dev/urandom", "/dev/zero", "/proc/cpuinfo", "/sys/devices/system/cpu")
_GPU_TREES = ("/bin", "/sbin", "/usr", "/proc", "/sys", "/run/nvidia", "/run/opengl-driver", "/nix/store")
_GPU_SETTINGS = ("ld.so.*", "alternatives", "nvidia*", "passwd", "group", "nsswitch.conf", "os-release")


class ReadablePaths:
    """Worked out in the fork server, once its warm-up has shown which packages are in use."""

    def __init__(self, *, gpu: bool, home: Path, python_path: Iterable[Path]) -> None:
        import_folders = _existing(sys.path)
        libraries = _existing([*_SYSTEM_LIBRARIES, Path(sys.base_prefix, "lib"), Path(sys.prefix, "lib")])
        installed = {folder for folder in import_folders if any(folder.glob("*.dist-info"))}
        installed |= _existing([*site.getsitepackages(), *map(sysconfig.get_path, ("stdlib", "platstdlib"))])
        # A checkout also holds tests and history, so only the packages in use are taken from it.
        loose = {folder for folder in _existing(python_path) if not (folder / "env_service").exists()}
        packages = [marker.parent for folder in loose - installed for marker in folder.glob("*/__init__.py")]

        trees = libraries | installed
        trees |= _existing([*_SYSTEM_FILES, *packages, *_packages_in_use(), *_triton_tools()])
        trees = {tree for tree in trees if not home.is_relative_to(tree)}
        if gpu:
            trees |= _existing(_gpu_trees())
        self.trees = {tree for tree in trees if trees.isdisjoint(tree.parents)}
        # Importing lists each folder on the path. Others, such as the working folder, hold a user's files,
        # and the warm process has the listing that it needs of them.
        self.listable = {folder for folder in installed if not home.is_relative_to(folder)}

        other_pythons = [folder for library in libraries for folder in library.glob("python*/*-packages")]
        self._hidden = _existing(
            folder / name for folder in (*import_folders, *other_pythons) for name in _HIDDEN_PACKAGES
        )

    def without_hidden(self) -> list[Path]:
        """Landlock can only grant, so a tree that holds something hidden is granted piece by piece."""
        return [piece for tree in self.trees for piece in self._carve(tree)]

    def _carve(self, path: Path) -> Iterator[Path]:
        if path in self._hidden:
            return
        if not any(hidden.is_relative_to(path) for hidden in self._hidden):
            yield path
            return
        for entry in path.iterdir():
            if not entry.is_symlink():
                yield from self._carve(entry)


def _existing(paths: Iterable[str | Path]) -> set[Path]:
    # Unlike `Path.exists`, this does not raise for a path behind a folder that the user can't enter.
    return {Path(path).resolve() for path in paths if path and os.access(path, os.F_OK)}


def _packages_in_use() -> Iterator[Path]:
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if "." not in name and name not in _HIDDEN_PACKAGES and isinstance(file, str):
            path = Path(file)
            if path.is_absolute():
                yield path.parent if path.stem == "__init__" else path
    yield Path(__file__).parents[2] / "kernel_env"


def _triton_tools() -> Iterator[Path]:
    """Some installations link ptxas from a CUDA toolkit, or name it in the environment."""
    for folder in sys.path:
        yield from Path(folder).glob("triton/backends/nvidia/bin/*")
    for name, value in os.environ.items():
        if name.startswith("TRITON_") and name.endswith("_PATH"):
            yield Path(value)


def _gpu_trees() -> Iterator[str | Path]:
    yield from _GPU_TREES
    yield from (path for pattern in _GPU_SETTINGS for path in Path("/etc").glob(pattern))
    yield from Path("/usr/local").glob("*")  # The driver and the toolkit may be links to elsewhere.
    yield from (sys.prefix, sys.base_prefix, os.environ.get("CUDA_HOME", ""))
    for variable in ("PATH", "LD_LIBRARY_PATH"):
        yield from filter(os.path.isabs, os.environ.get(variable, "").split(os.pathsep))
