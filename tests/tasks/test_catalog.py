import subprocess
import sys

import pytest
from grpc import StatusCode

from env_service.kernel_tasks.catalog import Catalog, TaskEntry, load_catalog, starter_solution
from kernel_env.errors import StatusError
from kernel_env.v1.task_pb2 import KernelTask
from tests.support import status


@pytest.fixture
def checkout(tmp_path, write):
    for name in ("level1/10_B", "level1/2_A", "level1/19_ReLU", "level2/1_C", "changelog/v0/old"):
        write(f"repo/KernelBench/{name}.py")
    write("repo/KernelBench/level4/1_gpt.py", "Model = AutoModel.from_pretrained('gpt2')")
    write("repo/src/prompts/example.py")
    return tmp_path / "repo"


def failure(call, *arguments):
    with pytest.raises(StatusError) as caught:
        call(*arguments)
    return caught.value


@pytest.mark.parametrize("inside", [".", "KernelBench", "KernelBench/level1/.."])
def test_a_checkout_gives_its_levels_in_natural_order(checkout, inside):
    catalog = load_catalog([checkout / inside])
    assert catalog.ids == ("level1/2_A", "level1/10_B", "level1/19_ReLU", "level2/1_C")
    assert [entry.level for entry in catalog] == [1, 1, 1, 2]


@pytest.mark.parametrize("inside", ["level1", "level1/19_ReLU.py"])
def test_an_id_does_not_depend_on_which_part_of_a_checkout_is_given(checkout, inside, source):
    catalog = load_catalog([checkout / "KernelBench" / inside])
    assert catalog.task("level1/19_ReLU") == KernelTask(id="level1/19_ReLU", source=source())


def test_level_4_tasks_that_download_a_model_are_left_out_with_the_reason(checkout, write):
    assert "downloads a model" in failure(load_catalog, [checkout / "KernelBench/level4"]).message
    write("repo/KernelBench/level4/2_own.py")
    catalog = load_catalog([checkout])
    assert "level4/2_own" in catalog
    assert "downloads a model" in failure(catalog.task, "level4/1_gpt").message
    assert "level4/1_gpt" in catalog.skipped_notes()[0]


def test_a_plain_folder_gives_its_python_files_under_its_own_name(tmp_path, write):
    for name in ("a.py", "deep/B.PY", "__init__.py", ".hidden/c.py", "notes.md"):
        write(f"mine/{name}")
    (tmp_path / "mine/deep/loop").symlink_to(tmp_path / "mine")
    catalog = load_catalog([tmp_path / "mine"])
    assert [(entry.id, entry.level) for entry in catalog] == [("mine/a", None), ("mine/deep/B", None)]


def test_paths_add_up_and_may_overlap(checkout):
    catalog = load_catalog([checkout, checkout / "KernelBench/level1", "starter"])
    assert len(catalog) == 4 + len(load_catalog())


def test_two_different_tasks_with_one_id_are_refused(tmp_path, write, source):
    first, second = write("a/level1/t.py"), write("b/level1/t.py", source(3))
    error = failure(load_catalog, [tmp_path / "a", tmp_path / "b"])
    assert str(first) in error.message and str(second) in error.message


def test_a_path_without_tasks_is_refused_with_the_cause(tmp_path, write):
    assert "no such file" in failure(load_catalog, [tmp_path / "missing"]).message
    assert "end in .py" in failure(load_catalog, [write("tasks.csv")]).message
    assert "has no .py" in failure(load_catalog, [tmp_path]).message


def test_a_bom_and_crlf_change_nothing(write, source):
    path = write("level1/t.py", "\ufeff" + source().replace("\n", "\r\n"))
    assert load_catalog([path]).task("level1/t").source == source()


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b"\xff\xfe\x00", "UTF-8"), (b"#" * 300_000, "256 KiB"), (b"# coding: hex\n", "UTF-8")],
    ids=["empty", "binary", "huge", "no text encoding"],
)
def test_a_broken_file_costs_only_its_own_task(tmp_path, write, source, content, cause):
    write("level1/bad.py", content)
    write("level1/good.py")
    catalog = load_catalog([tmp_path])
    error = failure(catalog.task, "level1/bad")
    assert error.code == StatusCode.FAILED_PRECONDITION and cause in error.message
    assert not catalog.owns(KernelTask(id="level1/bad"))
    assert catalog.task("level1/good").source == source()


@pytest.mark.parametrize(
    "content",
    [
        "def helper(): ...",
        "class ModelNew: ...",
        "# class Model",
        "def f():\n    Model = 1",
        "x = a.Model",
    ],
)
def test_a_file_with_no_model_is_not_listed_and_says_so_when_named(tmp_path, write, content):
    path = write("mine/other.py", content)
    write("mine/task.py")
    catalog = load_catalog([tmp_path / "mine"])
    assert catalog.ids == ("mine/task",)
    assert "defines no Model" in failure(catalog.task, "mine/other").message
    assert "defines no Model" in failure(load_catalog, [path]).message


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffclass Model: ...",
        "Model = dict",
        "from layers import (\n    Net as Model,\n)",
        "from layers import *",
        "if True:\n    class Model: ...",
        "def Model(): ...",
        "clas Model(",
    ],
)
def test_a_file_that_may_define_model_in_any_way_is_listed(write, content):
    assert load_catalog([write("mine/task.py", content)]).ids == ("mine/task",)


def test_a_source_is_read_on_first_use_and_then_stays(write, source):
    catalog = load_catalog([write("level1/t.py")])
    write("level1/t.py", source(3))
    assert catalog.task("level1/t").source == source(3)
    write("level1/t.py", source(4))
    assert catalog.task("level1/t").source == source(3)


@pytest.mark.parametrize("typed", ["relu", "level1/19", "Level1/19_relu.py", "level2/19_ReLU"])
def test_an_unknown_id_is_not_found_and_the_nearest_comes_first(checkout, typed):
    error = failure(load_catalog([checkout]).task, typed)
    assert error.code == StatusCode.NOT_FOUND
    assert "did you mean level1/19_ReLU" in error.message


def test_a_huge_unknown_id_is_not_echoed_whole():
    assert len(failure(load_catalog().task, "x" * 1_000_000).message) < 300


def test_a_task_is_owned_only_with_both_its_id_and_its_source():
    catalog = load_catalog()
    task = catalog.task("starter/relu")
    assert catalog.owns(task)
    assert not catalog.owns(KernelTask(id=task.id, source=task.source + "import os\n"))
    assert not catalog.owns(KernelTask(id="starter/add", source=task.source))


@pytest.mark.parametrize("task_id", ["level1/relu", "starter/../catalog"])
def test_only_starter_tasks_have_solutions(task_id):
    assert failure(starter_solution, task_id).code == StatusCode.NOT_FOUND


def test_listing_and_generating_need_no_torch():
    script = (
        "import sys; from env_service.kernel_tasks import catalog; catalog.load_catalog();"
        "from env_service.kernel_tasks.generator.compose import generate; list(generate(3));"
        "print(*{'torch', 'numpy', 'triton', 'pyarrow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_in_utf_16_is_refused_by_its_name_and_that_cause(tmp_path, encoding):
    (tmp_path / "wide.py").write_text("def get_inputs(): ...", encoding)
    (tmp_path / "wide.jsonl").write_text('{"code": "def get_inputs(): ..."}', encoding)
    with status("FAILED_PRECONDITION", r"wide\.py .*UTF-16"):
        next(iter(load_catalog([tmp_path / "wide.py"]))).task()
    with status("INVALID_ARGUMENT", r"wide\.jsonl: it is UTF-16"):
        load_catalog([tmp_path / "wide.jsonl"])


@pytest.mark.parametrize("typed", ["level2/4321_Conv_Relu", "level2/4321_Conv_RLU", "4321_conv_relu.py"])
def test_a_near_id_is_found_among_many(typed):
    catalog = Catalog(TaskEntry(f"level2/{n}_Conv_ReLU", 2, "", str) for n in range(5000))
    with status("NOT_FOUND", "did you mean level2/4321_Conv_ReLU"):
        catalog.entry(typed)
