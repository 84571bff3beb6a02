import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from env_service.kernel_tasks.catalog import load_catalog
from env_service.kernel_tasks.entry import Skipped
from env_service.kernel_tasks.tables import read_table
from kernel_env.errors import StatusError


def json_lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


@pytest.fixture(params=["jsonl", "parquet"])
def load_rows(request, tmp_path, write):
    def load(*rows):
        path = tmp_path / f"train.{request.param}"
        if request.param == "jsonl":
            write(path.name, json_lines(rows))
        else:
            pq.write_table(pa.Table.from_pylist(list(rows)), path)
        return load_catalog([path])

    return load


@pytest.mark.parametrize(
    ("row", "task_id", "level"),
    [
        (lambda code: {"code": code, "level": 1, "name": "19_ReLU", "problem_id": 19}, "level1/19_ReLU", 1),
        (lambda code: {"ops": ["mul"], "data_source": "torch#1", "code": code}, "train/1", None),
        (
            lambda code: {
                "reward_model": {"ground_truth": code},
                "extra_info": {"uuid": "q7", "level": "0", "entry_point": "Model"},
            },
            "train/q7",
            None,
        ),
        (lambda code: {"Op_Name": "3_Mul", "Level_ID": 2, "PyTorch_Code_Module": code}, "level2/3_Mul", 2),
        (lambda code: {"name": "3_Mul", "level": 2.0, "code": code}, "level2/3_Mul", 2),
        (
            lambda code: {
                "label": code,
                "extra_info": {"level": 2, "problem_id": "3", "problem_name": "Mul"},
            },
            "level2/3_Mul",
            2,
        ),
        (lambda code: {"id": "level3/x", "code": "a kernel", "source": code}, "level3/x", 3),
    ],
)
def test_the_columns_of_public_training_sets_load_as_they_are(load_rows, source, row, task_id, level):
    [entry] = load_rows(row(source()))
    assert (entry.id, entry.level, entry.source) == (task_id, level, source())


def test_a_kernelbook_row_gets_a_model_and_positional_arguments(load_rows):
    code = (
        "class Scale:\n    def __init__(self, size, eps=0.5, gain=1):\n        self.got = size, eps, gain\n"
        "def get_inputs():\n    return []\n"
        "def get_init_inputs():\n    return [[], {'gain': 3, 'size': 4}]\n"
    )
    module = {}
    exec(load_rows({"entry_point": "Scale", "python_code": code, "uuid": 0}).task("train/0").source, module)
    assert module["Model"](*module["get_init_inputs"]()).got == (4, 0.5, 3)


def test_a_repeated_row_counts_once_and_a_repeated_name_loses_no_task(load_rows, source):
    catalog = load_rows(*({"name": "t", "code": source(factor)} for factor in (2, 2, 3, 3)))
    assert [(entry.id, entry.source) for entry in catalog] == [
        ("train/t", source(2)),
        ("train/t~3", source(3)),
    ]


def test_bad_lines_are_named_and_the_rest_load(write, source):
    good = json_lines([{"code": source()}]).encode()
    path = write("t.jsonl", b"{oops\n[1]\n\xff\n" + b"[" * 100_000 + b'\n{"code": null}\n' + good)
    catalog = load_catalog([path])
    assert [entry.source for entry in catalog] == [source()]
    assert [skipped.what for skipped in catalog.skipped] == [f"{path}:{line}" for line in range(1, 6)]


def test_a_bom_crlf_empty_lines_and_letter_case_change_nothing(write, source):
    rows = [{"CODE": source(factor).replace("\n", "\r\n")} for factor in (2, 3)]
    catalog = load_catalog([write("t.JSONL", "\ufeff\r\n" + json_lines(rows).replace("\n", "\r\n\r\n"))])
    assert [(entry.id, entry.source) for entry in catalog] == [("t/1", source(2)), ("t/2", source(3))]
    assert not catalog.skipped


def test_a_table_without_a_source_column_names_the_columns_that_would_do(load_rows):
    with pytest.raises(StatusError, match="code, python_code"):
        load_rows({"question": "why?"})


def test_a_damaged_parquet_file_costs_only_itself(tmp_path, write):
    write("set/bad.parquet", b"version https://git-lfs.github.com/spec/v1")
    write("set/good.py")
    catalog = load_catalog([tmp_path / "set"])
    assert catalog.ids == ("set/good",)
    assert "bad.parquet" in catalog.skipped_notes()[0]


CELLS = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=8) | st.just("get_inputs"),
    lambda inner: st.dictionaries(st.sampled_from(["ground_truth", "uuid", "level"]), inner),
    max_leaves=3,
)
COLUMNS = st.sampled_from(["code", "id", "name", "level", "entry_point", "reward_model", "extra_info"])


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.dictionaries(COLUMNS, CELLS), max_size=4))
def test_any_rows_give_distinct_printable_ids_or_are_skipped(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "any.jsonl"
    path.write_text("".join(json.dumps({"code": "get_inputs", **row}) + "\n" for row in rows))
    ids = [item.id for item in read_table(path) if not isinstance(item, Skipped)]
    assert len(set(ids)) == len(ids) and all(task_id.isprintable() for task_id in ids)
