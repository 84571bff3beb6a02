from tests.env.support import reply
from trainer.episode_log import read_run


def test_a_scoring_run_sends_the_users_wording_and_resumes_only_under_it(cli, endpoint, out, tmp_path):
    flags = ["--evaluator", "mock", "--base-url", endpoint.url, "--model", "fake", "--out", out]
    flags += ["--task", "starter/relu", "--max-turns", 2]
    for name, text in {
        "system": "Be quick.",
        "prompt": "Do {{ task_id }}.",
        "feedback": "{{ stage }}!",
    }.items():
        (tmp_path / name).write_text(text)
        flags += [f"--{name}-template", tmp_path / name]
    endpoint.answer = lambda request: reply()
    cli("baseline", *flags)
    sent = [(message["role"], message["content"]) for message in endpoint.requests[1].body["messages"]]
    assert sent == [
        ("system", "Be quick."),
        ("user", "Do starter/relu."),
        ("assistant", reply().strip()),
        ("user", "timed!"),
    ]
    assert [episode.system for episode in read_run(out)] == ["Be quick."]
    (tmp_path / "system").write_text("Be slow.")
    assert "not the one that this run began with" in cli("baseline", *flags, "--episodes", 2, status=2)
