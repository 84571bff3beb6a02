import pytest

from kernel_env.batches import Submission, read_batch
from kernel_env.errors import SetupError
from kernel_env_cli.evaluate.submissions import Sources


@pytest.mark.parametrize("name", ["gone.py", "gone.txt", "out/lr=0.1/7", "kernel", "my kernel (1).triton"])
def test_a_missing_candidate_file_is_an_error_whatever_its_name(tmp_path, name):
    with pytest.raises(SetupError, match="no such file"):
        Sources([], tmp_path).code(Submission("starter/relu", name, line=1))


@pytest.mark.parametrize("source", ["", "x = 1", "import torch", "I can't do this.", "a\nb"])
def test_a_candidate_that_is_no_name_is_source(tmp_path, source):
    assert Sources([], tmp_path).code(Submission("starter/relu", source, line=1)) == source


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_a_file_in_utf_16_is_refused_by_its_name_and_that_cause(tmp_path, encoding):
    (path := tmp_path / "wide.txt").write_text('{"task": "a", "candidate": "b"}\n', encoding)
    with pytest.raises(SetupError, match=r"wide\.txt .*UTF-16"):
        read_batch(path)
    with pytest.raises(SetupError, match=r"wide\.txt .*UTF-16"):
        Sources([]).code(Submission("starter/relu", str(path)))
