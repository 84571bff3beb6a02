"""The files of one exported package."""

from importlib.resources import files

from jinja2 import StrictUndefined, Template

from kernel_env.errors import SetupError
from trainer.export.siblings import task_files
from trainer.report.kernels import BestKernel

KERNEL_FILE = "kernel.py"
_DTYPES = {"": "None", "fp32": "torch.float32", "bf16": "torch.bfloat16", "fp16": "torch.float16"}


def package_files(name: str, kernel: BestKernel) -> dict[str, bytes]:
    """Each file's content, by its path. Only the task's imports differ from what was judged."""
    if not kernel.task_source:
        raise SetupError("the log does not hold the task's source, which the module must fall back on")
    if kernel.precision not in _DTYPES:
        raise SetupError(f"the log names the unknown precision {kernel.precision[:40]!r}")
    here = files(__package__)
    init = Template(here.joinpath("init.py.jinja").read_text(encoding="utf-8"), undefined=StrictUndefined)
    written = {
        "__init__.py": init.render(
            name=name,
            backend=kernel.backend,
            tolerance=kernel.tolerance,
            precision=_DTYPES[kernel.precision],
            backward=kernel.backward,
        )
        + "\n",
        **task_files(kernel.task_source, kernel.task_modules),
        KERNEL_FILE: kernel.code,
    }
    shipped = (file for file in here.joinpath("shipped").iterdir() if file.name.endswith(".py"))
    return {file.name: file.read_bytes() for file in shipped} | {
        file: text.encode(errors="replace") for file, text in written.items()
    }
