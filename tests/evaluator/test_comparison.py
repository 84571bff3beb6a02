"""What counts as a mismatch, and how it is put."""

import math

import pytest
from numpy import s_ as at

GRID = (16, 100)
CASES = {
    "rounding": (GRID, "float32", at[:], 1e-4, None),
    "the tail": (
        (1000,),
        "float32",
        at[992:],
        1,
        "8 of 1,000 elements are wrong, only in the tail, indices 992 to 999 of dimension 0 (size 1000).",
    ),
    "one row": (
        GRID,
        "float32",
        at[3],
        1,
        "100 of 1,600 elements are wrong, only at index 3 of dimension 0 (size 16).",
    ),
    "a tile": (
        GRID,
        "float16",
        at[:8, 64:],
        1,
        "288 of 1,600 elements are wrong, only in indices 0 to 7 of dimension 0 (size 16) "
        "and only in the tail, indices 64 to 99 of dimension 1 (size 100).",
    ),
    "everywhere": (GRID, "bfloat16", at[:], 9, "1,600 of 1,600 elements are wrong, everywhere."),
    "scattered": (
        GRID,
        "complex64",
        at[::3, ::5],
        1j,
        "120 of 1,600 elements are wrong, scattered over the output.",
    ),
    "slightly off": (
        GRID,
        "float32",
        at[:],
        0.02,
        "No element is far off alone: small errors are spread over the output.",
    ),
    "one element that the L2 error misses": (
        (100_000,),
        "float32",
        at[-1],
        0.5,
        "1 of 100,000 elements are wrong, only at index 99999 of dimension 0 (size 100000).",
    ),
    "an integer off by one": ((), "int64", at[()], 1, "1 of 1 elements are wrong."),
    "NaN": (
        (4,),
        "float32",
        at[:],
        math.nan,
        "4 of 4 elements are wrong, everywhere. "
        "4 of them are NaN or infinite; memory that nothing wrote reads as NaN.",
    ),
}


@pytest.fixture(scope="module")
def answers(forked):
    return dict(zip(CASES, forked("judge", [case[:-1] for case in CASES.values()]), strict=True))


@pytest.mark.parametrize("name", CASES)
def test_a_mismatch_says_how_many_elements_are_wrong_and_where(answers, name):
    assert answers[name] == CASES[name][-1]
