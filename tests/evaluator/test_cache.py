import contextlib
import random

import pytest

from evaluator_service.cache import DiskCache, content_key

VALUE = random.Random(0).randbytes(20_000)


@contextlib.contextmanager
def cache_in(folder, **settings):
    with contextlib.closing(DiskCache(folder, **settings)) as cache:
        yield cache


def test_a_key_tells_its_parts_apart():
    assert content_key("ab", "c") == content_key(b"ab", "c") != content_key("a", "bc")


def test_entries_outlast_a_restart_and_are_shared_with_other_evaluators(tmp_path):
    with cache_in(tmp_path) as cache, cache_in(tmp_path) as other:
        cache.put(b"key", VALUE)
        other.put(b"empty", b"")
    with cache_in(tmp_path) as cache:
        assert [cache.get("test", key) for key in (b"key", b"empty", b"new")] == [VALUE, b"", None]


def test_the_oldest_entries_go_and_the_file_stays_bounded(tmp_path):
    with cache_in(tmp_path, max_bytes=200_000) as cache:
        for number in range(200):
            cache.put(bytes([number]), VALUE)
        kept = [number for number in range(200) if cache.get("test", bytes([number]))]
    assert kept == list(range(191, 200))
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 300_000


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"Not a database. " * 100,
        lambda data: data[: len(data) // 2],
        lambda data: data[:4096] + bytes(len(data) - 4096),
        lambda data: data.replace(VALUE[-99:-90], bytes(9)),
    ],
    ids=["overwritten", "cut", "pages zeroed", "a value changed"],
)
def test_a_damaged_file_gives_no_wrong_value_and_works_again(tmp_path, damage):
    with cache_in(tmp_path) as cache:
        cache.put(b"key", VALUE)
    (path,) = tmp_path.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    with cache_in(tmp_path) as cache:
        assert cache.get("test", b"key") is None
        cache.put(b"key", VALUE)
        assert cache.get("test", b"key") == VALUE


def test_a_folder_that_cannot_be_made_only_means_no_cache(tmp_path):
    (tmp_path / "file").touch()
    with cache_in(tmp_path / "file" / "cache") as cache:
        cache.put(b"key", VALUE)
        assert cache.get("test", b"key") is None
