import pytest

from env_service.kernel_tasks.catalog import load_catalog
from env_service.kernel_tasks.siblings import MAX_MODULES
from kernel_env.v1.task_pb2 import PRECISION_BF16
from kernel_env_cli.evaluate.submissions import Sources
from kernel_env_cli.mcp.files import modules_beside
from kernel_env_cli.tasks.listing import print_kernel_tasks
from tests.support import status


@pytest.fixture
def catalog_with(write, source):
    """The catalog of one task that starts with these imports, beside these files."""

    def load(imports, files):
        for name, content in files.items():
            write(f"mine/{name}", content)
        return load_catalog([write("mine/task.py", f"{imports}\n{source()}")])

    return load


def test_modules_and_packages_are_followed_through_their_own_imports(catalog_with):
    files = {
        "helpers.py": "def late():\n    import layers.norm\n",
        "layers/__init__.py": "from . import linear\n",
        "layers/linear.py": "from .deep.gate import silu\n",
        "layers/deep/gate.py": "from ..norm import EPS\nimport helpers\n",
        "layers/norm.py": "\ufeffEPS = 1e-5\r\n",
        "layers/unused.py": "",
        "unused.py": "",
    }
    modules = catalog_with("import os, helpers as h  # import unused", files).task("mine/task").modules
    assert set(modules) == {
        *("helpers", "layers", "layers.linear", "layers.norm", "layers.deep", "layers.deep.gate")
    }
    assert (modules["layers.norm"], modules["layers.deep"]) == ("EPS = 1e-5\n", "")


def test_a_neighbour_does_not_stand_in_for_a_library(catalog_with):
    files = {"random.py": "", "torch.py": "", "scipy/notes.txt": ""}
    assert not catalog_with("import random, scipy", files).task("mine/task").modules


@pytest.mark.parametrize(
    ("link", "target"), [("a.py", "other/b.py"), ("a", "other"), ("a.py", "mine/notes.txt")]
)
def test_a_link_leads_only_to_python_in_the_folder(catalog_with, write, tmp_path, link, target):
    write("other/b.py", "")
    catalog = catalog_with("import a.b", {"notes.txt": ""})
    (tmp_path / "mine" / link).symlink_to(tmp_path / target)
    with status("FAILED_PRECONDITION", "imports a.*a link"):
        catalog.task("mine/task")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"m0.py": "#" * 2**20}, "over 1 MiB"),
        ({f"m{n}.py": f"import m{n + 1}" for n in range(MAX_MODULES + 1)}, "over 256 modules"),
        ({"m0.py": "x = 1".encode("utf-16")}, "m0.*UTF-16"),
    ],
)
def test_modules_that_cannot_be_sent_break_the_task_with_the_cause(catalog_with, files, cause):
    with status("FAILED_PRECONDITION", cause):
        catalog_with("import m0", files).task("mine/task")


def test_a_task_is_owned_with_the_modules_as_first_read_and_in_any_precision(catalog_with, write):
    catalog = catalog_with("import a", {"a.py": "x = 1"})
    task = catalog.task("mine/task")
    write("mine/a.py", "x = 2")
    task.precision, task.backward = PRECISION_BF16, True
    assert catalog.owns(task)
    for modules in ({"a": "x = 2"}, {"a": "x = 1", "torch": ""}, {}):
        task.modules.clear()
        task.modules.update(modules)
        assert not catalog.owns(task)


def test_every_way_to_name_the_file_brings_its_modules(catalog_with, write, tmp_path, capsys):
    catalog = catalog_with("from a import x", {"a.py": "x = 1"})
    task, path = catalog.task("mine/task"), str(tmp_path / "mine/task.py")
    assert Sources([]).task(path) == task
    assert modules_beside(path, task.source) == {"a": "x = 1"}
    print_kernel_tasks(list(catalog), as_json=True, with_source=True)
    assert load_catalog([write("all.jsonl", capsys.readouterr().out)]).task("mine/task") == task
