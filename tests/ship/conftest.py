from tests.report.conftest import cli, endpoint, out  # noqa: F401
