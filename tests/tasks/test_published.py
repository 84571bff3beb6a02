import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import save

from env_service.kernel_tasks.catalog import load_catalog
from env_service.kernel_tasks.published.arithmetic import evaluate, parse_expression
from tests.support import status

LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"


def definition(axes, inputs, body="return x * 2", start="import torch", **fields):
    """An axis is None, a number or an expression. An input is a dtype and axes; a scalar has no axes."""
    kinds = {type(None): ("var", "description"), int: ("const", "value"), str: ("expr", "expression")}
    return {
        "name": "op",
        "op_type": "kind",
        "axes": {name: {"type": kinds[type(v)][0], kinds[type(v)][1]: v} for name, v in axes.items()},
        "inputs": {
            name: {"dtype": t.split()[0], "shape": t.split()[1:] or None} for name, t in inputs.items()
        },
        "outputs": {},
        "reference": f"{start}\n\ndef run({', '.join(inputs)}):\n    {body}\n",
        **fields,
    }


SCALE = definition(
    {"rows": None, "width": 512}, {"x": "bfloat16 rows width", "gain": "float32"}, "return x * gain"
)
PAGED = definition(
    {**dict.fromkeys(["total_q", "len_indptr", "num_kv_indices", "num_pages", "batch_size"]), "page_size": 4},
    {
        "q": "float32 total_q 2",
        "k_cache": "float32 num_pages page_size 2",
        "qo_indptr": "int32 len_indptr",
        "kv_indptr": "int32 len_indptr",
        "kv_indices": "int32 num_kv_indices",
        "kv_last_page_len": "int32 batch_size",
    },
    "return q",
    constraints=[
        "total_q == qo_indptr[-1].item()",
        "num_kv_indices == kv_indptr[-1].item()",
        "len_indptr == batch_size + 1",
    ],
)


def scaled(rows, gain=3.0):
    return {
        "axes": {"rows": rows},
        "inputs": {"x": {"type": "random"}, "gain": {"type": "scalar", "value": gain}},
    }


def in_file(key):
    return {"type": "safetensors", "path": "./blob/a.safetensors", "tensor_key": key}


def lines(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows)


@pytest.fixture
def trace_set(tmp_path, write):
    """Writes a definition as FlashInfer-Bench lays it out, and gives the root."""

    def write_set(described, workloads=()):
        write("set/definitions/kind/op.json", json.dumps(described))
        traces = [{"definition": "op", "workload": each, "solution": None} for each in workloads]
        write("set/workloads/kind/op.jsonl", lines(traces))
        return tmp_path / "set"

    return write_set


def module_at(path):
    [entry] = load_catalog([path])
    exec(entry.source, module := {})
    return module


def inputs_of(module, workload, interpreted=False):
    module.update(workload)
    module.update(module["INTERPRETER_SIZES"] if interpreted else {})
    return module["get_inputs"]()


def workloads_of(module):
    return [*module.get("WORKLOADS", [{}]), *module.get("HIDDEN_WORKLOADS", [])]


@pytest.mark.parametrize("inside", [".", "definitions", "definitions/kind/op.json", "workloads"])
def test_any_part_of_a_trace_set_gives_the_task_with_its_workloads(trace_set, write, inside):
    write("set/tests/test_op.py")
    write("set/traces/kind/op.jsonl", "{}")
    path = trace_set(SCALE, [scaled(9, 0.5), scaled(2), scaled(2)]) / inside
    assert (load_catalog([path]).ids, load_catalog([path]).skipped) == (("kind/op",), ())
    module = module_at(path)
    assert len(workloads_of(module)) == 2
    x, gain = inputs_of(module, module["WORKLOADS"][1])
    assert (x.shape, x.dtype, gain) == ((9, 512), torch.bfloat16, 0.5)
    assert torch.equal(module["Model"]()(x, gain), x * 0.5)


def test_many_workloads_give_a_few_that_are_mostly_worth_timing_unless_their_file_is_named(trace_set):
    sizes = [*range(1, 51), 20_000, 30_000, 40_000, 50_000]
    root = trace_set(SCALE, map(scaled, sizes))
    module = module_at(root)
    assert [each["rows"] for each in module["WORKLOADS"]] == [1, 50, 20_000, 40_000, 50_000]
    assert [each["rows"] for each in module["HIDDEN_WORKLOADS"]] == [30_000]
    assert [each["rows"] for each in workloads_of(module_at(root / "workloads/kind/op.jsonl"))] == sizes


def test_a_problem_folder_and_a_table_row_give_the_same_task(tmp_path, write):
    described = definition(
        {"n": None, "twice": "4 * n / 2"},
        {"x": "float32 twice", "picks": "int64 n"},
        "return x[picks]",
        "import torch\ndef get_inputs(axes, device):\n"
        "    return {'x': torch.ones(axes['twice']), 'picks': torch.arange(axes['n'], device=device)}",
        custom_inputs_entrypoint="get_inputs",
    )
    workloads = [
        {"axes": {"n": n}, "inputs": {"x": {"type": "custom"}, "picks": {"type": "custom"}}} for n in (3, 6)
    ]
    write("data/L2/op/definition.json", "\ufeff" + json.dumps(described, indent=1).replace("\n", "\r\n"))
    write("data/L2/op/workload.jsonl", "\ufeff" + lines(workloads).replace("\n", "\r\n\r\n"))
    write("data/L2/op/reference.py", described["reference"])
    row = {name: cell if isinstance(cell, str) else json.dumps(cell) for name, cell in described.items()}
    pq.write_table(
        pa.Table.from_pylist([row | {"workloads": json.dumps(workloads)}]), tmp_path / "L2.parquet"
    )
    [folder], [table] = load_catalog([tmp_path / "data"]), load_catalog([tmp_path / "L2.parquet"])
    assert folder.task() == table.task() and (folder.id, folder.level) == ("L2/op", 2)
    x, picks = inputs_of(module_at(tmp_path / "data"), {"n": 6})
    assert (x.tolist(), picks.tolist()) == ([1] * 12, list(range(6)))


def assert_valid_pages(q, k_cache, qo_indptr, kv_indptr, kv_indices, last_page_len):
    assert (qo_indptr[0], qo_indptr[-1], kv_indptr[0], kv_indptr[-1]) == (0, len(q), 0, len(kv_indices))
    assert ((last_page_len >= 1) & (last_page_len <= 4)).all()
    keys = (kv_indptr.diff() - 1) * 4 + last_page_len
    assert ((qo_indptr.diff() >= 1) & (qo_indptr.diff() <= keys)).all()
    assert kv_indices.min() >= 0 and kv_indices.max() < len(k_cache)
    assert len(kv_indices.unique()) == min(len(kv_indices), len(k_cache))


@pytest.mark.parametrize("constraints", [PAGED["constraints"], None])
def test_without_workloads_every_draw_of_pages_and_offsets_is_valid(trace_set, constraints):
    module = module_at(trace_set(PAGED | {"constraints": constraints}))
    torch.manual_seed(0)
    assert len(workloads_of(module)) == 4
    for workload in workloads_of(module):
        assert_valid_pages(*inputs_of(module, workload))
        assert_valid_pages(*inputs_of(module, workload, interpreted=True))
    draw = random.Random(0).randint
    for _ in range(200):
        batch = draw(1, 6)
        pages = draw(batch, 12)
        sizes = {
            "batch_size": batch,
            "len_indptr": batch + 1,
            "num_kv_indices": pages,
            "num_pages": draw(1, 20),
        }
        assert_valid_pages(*inputs_of(module, sizes | {"total_q": draw(batch, 4 * pages)}))


@pytest.mark.parametrize("blob", ["whole", "pointer", "absent"])
def test_lengths_come_from_the_safetensors_file_or_else_are_drawn(trace_set, write, blob):
    lengths = {"qo_indptr": [0, 1, 30], "kv_indptr": [0, 1, 40], "kv_last_page_len": [2, 3]}
    if blob != "absent":
        tensors = {name: torch.tensor(values, dtype=torch.int32) for name, values in lengths.items()}
        write("set/blob/a.safetensors", save(tensors) if blob == "whole" else LFS_POINTER)
    axes = {"total_q": 30, "len_indptr": 3, "num_kv_indices": 40, "num_pages": 50, "batch_size": 2}
    module = module_at(
        trace_set(PAGED, [{"axes": axes, "inputs": {name: in_file(name) for name in lengths}}])
    )
    torch.manual_seed(0)
    draws = [inputs_of(module, {}) for _ in range(5)]
    for inputs in (*draws, inputs_of(module, {}, interpreted=True)):
        assert_valid_pages(*inputs)
    assert all(inputs[3].tolist() == [0, 1, 40] for inputs in draws) == (blob == "whole")


def test_a_workload_with_more_queries_than_keys_gives_way_to_valid_sizes(trace_set):
    axes = {"total_q": 999, "len_indptr": 2, "num_kv_indices": 1, "num_pages": 2, "batch_size": 1}
    module = module_at(trace_set(PAGED, [{"axes": axes}]))
    assert 999 not in [each["total_q"] for each in workloads_of(module)]
    assert_valid_pages(*inputs_of(module, {}))


def test_slots_experts_and_sparse_rows_are_distinct_and_in_range(trace_set):
    described = definition(
        {
            "batch_size": None,
            "pool_size": None,
            "num_pages": None,
            "num_experts": 6,
            "top": 5,
            "page_size": 2,
        },
        {
            "x": "float32 pool_size 1",
            "state": "float32 pool_size 1",
            "kv_cache": "float32 num_pages page_size 1",
            "state_indices": "int32 batch_size",
            "topk_ids": "int32 batch_size top",
            "sparse_indices": "int64 batch_size 40",
        },
    )
    described["inputs"]["topk_ids"]["description"] = "The high 16 bits are the expert."
    _, state, cache, slots, packed, sparse = inputs_of(module_at(trace_set(described)), {}, interpreted=True)
    for rows, pool in ((slots[None], len(state)), (packed >> 16, 6), (sparse, 2 * len(cache))):
        assert all(len(set(row)) == len(row) and set(row) <= set(range(pool)) for row in rows.tolist())
    weights = (packed & 0xFFFF).short().view(torch.bfloat16)
    assert ((weights > 0) & (weights < 1)).all()


def test_indices_of_unknown_meaning_are_never_guessed(trace_set, write):
    described = definition({"n": 3}, {"x": "float32 n", "hop_ids": "int64 n"})
    for inputs in ({}, {"hop_ids": in_file("hops")}):
        with status("INVALID_ARGUMENT", "hop_ids can't be guessed"):
            load_catalog([root := trace_set(described, [{"axes": {}, "inputs": inputs}])])
    write("set/blob/a.safetensors", save({"hops": torch.tensor([2, 0, -1])}))
    assert inputs_of(module_at(root), {}, interpreted=True)[1].tolist() == [2, 0, -1]


def test_made_up_sizes_meet_the_constraints(trace_set):
    constraints = ["m % 16 == 0", "n == 3 * m + 1", "x.shape[0] == m", "not even Python"]
    module = module_at(
        trace_set(definition({"m": None, "n": None}, {"x": "float16 m n"}, constraints=constraints))
    )
    for sizes in (*workloads_of(module), module["INTERPRETER_SIZES"]):
        assert sizes["m"] % 16 == 0 and sizes["n"] == 3 * sizes["m"] + 1


def test_a_workload_whose_python_loop_is_too_long_for_a_plan_is_left_out(trace_set):
    body = "count, _ = x.shape\n    for row in range(count):\n        x[row] = x[row].exp()\n    return x"
    described = SCALE | {"reference": f"def run(x, gain):\n    {body}"}
    module = module_at(trace_set(described, map(scaled, [1, 10, 100, 100_000])))
    assert [each["rows"] for each in workloads_of(module)] == [1, 10, 100]


@pytest.mark.parametrize(("body", "width"), [("return x", 32), ("return x.view(-1, 2**20 // 256)", 2**20)])
def test_a_constant_shrinks_for_the_interpreter_only_if_the_reference_names_no_size(trace_set, body, width):
    module = module_at(trace_set(definition({"n": None, "k": 2**20}, {"x": "float16 n k"}, body)))
    assert module["INTERPRETER_SIZES"].get("k", module["k"]) == width


def test_an_axis_does_not_replace_a_global_of_the_reference(trace_set):
    start = "import torch.nn.functional as F"
    described = definition({"F": None, "len": 2}, {"x": "float32 F len"}, "return F.relu(x) * len(x)", start)
    module = module_at(trace_set(described, [{"axes": {"F": 3}}, {"axes": {"F": 5}}]))
    [x] = inputs_of(module, module["WORKLOADS"][1])
    assert x.shape == (5, 2) and torch.equal(module["Model"]()(x), x.relu() * 5)


def test_a_definitions_text_stays_text(trace_set):
    text = 'é """ \\\nran = 1\rran = 1\u2028\0\ud7ff {x}' + " ran = 1" * 40
    described = SCALE | {"description": text, "constraints": [text, "exec('ran = 1')"]}
    described["outputs"] = {text: {"dtype": "bool", "shape": None, "description": text}}
    module = module_at(trace_set(described, [scaled(2, float("-inf"))]))
    assert "ran" not in module and inputs_of(module, {})[1] == float("-inf")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"reference": "def run(:"}, "not Python"),
        ({"reference": "x = 1"}, "does not define run"),
        ({"reference": "def run(): ...\nWORKLOADS = 1"}, "uses the name WORKLOADS"),
        ({"axes": {"a; b": {"type": "var"}}}, "not a Python name"),
        ({"inputs": {"x": {"dtype": "int8; x", "shape": []}}}, "inputs.x.dtype"),
        ({"inputs": {"x": {"dtype": "int8", "shape": ["f()"]}}}, "not an axis"),
        ({"inputs": {"x": {"dtype": "float4_e2m1", "shape": ["rows"]}}}, "float4"),
        ({"inputs": {"x": {"dtype": "int32", "shape": None}}}, "scalar input x"),
        (definition({"n": "len('ab')"}, {"x": "int8 n"}), "not arithmetic"),
        (definition({"n": "9 ** 9 ** 9"}, {"x": "int8 n"}), "too large"),
        ({"constraints": ["width < 3"]}, "needs 'width < 3'"),
    ],
)
def test_a_bad_definition_costs_only_itself_and_says_why(trace_set, write, change, cause):
    write("set/definitions/kind/bad.json", json.dumps(SCALE | change | {"name": "bad"}))
    catalog = load_catalog([trace_set(SCALE)])
    assert catalog.ids == ("kind/op",)
    with status("NOT_FOUND", cause):
        catalog.task("kind/bad")


def test_a_bad_workload_gets_a_note_and_other_json_none(trace_set, write, tmp_path):
    write("set/config.json", "{")
    catalog = load_catalog([trace_set(SCALE, [scaled(-1), scaled(2)])])
    assert [note.partition(": Input")[0] for note in catalog.skipped_notes()] == [
        "skipped workload 1 of kind/op: axes.rows"
    ]
    with status("INVALID_ARGUMENT", "config.json: not JSON"):
        load_catalog([tmp_path / "set/config.json"])


def test_arithmetic_agrees_with_python():
    choose, sizes = random.Random(0).choice, {"a": 7, "b": 2}
    for _ in range(300):
        operators = [choose(["+", "-", "*", "/", "//", "%", "<", "==", ">="]) for _ in range(3)]
        text = "-a {} b ** 2 {} (3 + a) {} b".format(*operators)
        assert evaluate(parse_expression(text), sizes) == eval(text, {}, sizes)


def test_inputs_reach_the_reference_by_name_where_its_order_differs(trace_set):
    described = SCALE | {"reference": "def run(gain, x):\n    return x * float(gain)\n"}
    module = module_at(trace_set(described))
    assert module["Model"]()(torch.ones(2), 3.0).tolist() == [3, 3]
