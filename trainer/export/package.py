"""The files of one exported package."""

from importlib.resources import files

from jinja2 import StrictUndefined, Template

from kernel_env.errors import SetupError
from trainer.report.kernels import BestKernel

KERNEL_FILE = "kernel.py"


def package_files(name: str, kernel: BestKernel) -> dict[str, bytes]:
    """Each file's content, by its name. The kernel and the task are exactly as they were judged."""
    if not kernel.task_source:
        raise SetupError("the log does not hold the task's source, which the module must fall back on")
    here = files(__package__)
    init = Template(here.joinpath("init.py.jinja").read_text(encoding="utf-8"), undefined=StrictUndefined)
    written = {
        "__init__.py": init.render(name=name, backend=kernel.backend, tolerance=kernel.tolerance) + "\n",
        "original.py": kernel.task_source,
        KERNEL_FILE: kernel.code,
    }
    shipped = (file for file in here.joinpath("shipped").iterdir() if file.name.endswith(".py"))
    return {file.name: file.read_bytes() for file in shipped} | {
        file: text.encode(errors="replace") for file, text in written.items()
    }
