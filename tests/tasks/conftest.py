import pytest

from env_service.kernel_tasks.generator.compose import generate

TASK = """import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x * {factor}  # naïve


def get_inputs():
    return [torch.randn(5)]


def get_init_inputs():
    return []
"""


@pytest.fixture(scope="session")
def generated_tasks():
    return list(generate(2000))


@pytest.fixture
def source():
    return lambda factor=2: TASK.format(factor=factor)


@pytest.fixture
def write(tmp_path, source):
    """Writes a file under the test's folder; by default a task."""

    def write_file(name, content=None):
        content = source() if content is None else content
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file
