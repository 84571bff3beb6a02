import pytest

from env_service.kernel_tasks.catalog import starter_solution


@pytest.fixture(scope="session")
def relu_kernel():
    return starter_solution("starter/relu")
