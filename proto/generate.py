"""Writes the Python code for the .proto files under the folder that is given. `make proto` runs it."""

import re
import sys
import tomllib
from pathlib import Path

from grpc_tools import protoc

ROOT = Path(__file__).parents[1]
PLUGINS = Path(sys.executable).parent
WELL_KNOWN_TYPES = Path(protoc.__file__).with_name("_proto")


def oldest_supported(package: str) -> str:
    """The package's lower bound in pyproject.toml, such as "5.29.6"."""
    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return next(bound for name, _, bound in (r.partition(">=") for r in requirements) if name == package)


def run_protoc(files: list[Path], generator: str, stub_generator: str, out: Path) -> None:
    arguments = [
        f"-I{ROOT / 'proto'}",
        f"-I{WELL_KNOWN_TYPES}",
        f"--plugin=protoc-gen-{stub_generator}={PLUGINS / f'protoc-gen-{stub_generator}'}",
        f"--{generator}_out={out}",
        f"--{stub_generator}_out=quiet:{out}",
    ]
    if protoc.main(["protoc", *arguments, *map(str, files)]):
        sys.exit(1)


def accept_older_runtimes(code: str) -> str:
    """Generated code refuses any runtime older than its generator, and GPU images often have one.

    Ours needs nothing newer than pyproject.toml asks for, which `make test-oldest` shows.
    """
    protobuf = oldest_supported("protobuf").replace(".", ", ")
    code = re.sub(r"(?<=Domain\.PUBLIC,)(\s+\d+,){3}", f" {protobuf},", code)
    return re.sub(r"(?<=GRPC_GENERATED_VERSION = ')[^']+", oldest_supported("grpcio"), code)


def generate(out: Path) -> None:
    files = sorted((ROOT / "proto").rglob("*.proto"))
    run_protoc(files, "python", "mypy", out)
    run_protoc([file for file in files if "\nservice " in file.read_text()], "grpc_python", "mypy_grpc", out)
    for path in out.glob("kernel_env/v1/*_pb2*.py"):
        path.write_text(accept_older_runtimes(path.read_text()))


if __name__ == "__main__":
    generate(Path(sys.argv[1]))
