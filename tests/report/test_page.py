"""The report, in a real browser."""

import json
import random
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from trainer.episode_log import EpisodeWriter
from trainer.run.episodes import Episode, LoggedTurn

MARKUP = (
    "</script></title></pre><img src=x onerror=window.ran=1><script>window.ran=1</script>\"'&amp;{{7*7}}<!--"
)
FIRST, SECOND = "import triton\nBLOCK = 1000\nrun()", "import triton\nBLOCK = 1024\nrun()"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        # None is Playwright's own build, from `playwright install chromium`.
        found = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
        if not (found or shutil.which(playwright.chromium.executable_path)):
            pytest.skip("needs Chromium")
        yield playwright.chromium.launch(executable_path=found)


@pytest.fixture
def show(browser, cli, tmp_path):
    """Opens the report of the runs. A script error, a blocked resource or a request fails the test."""
    page = browser.new_page(permissions=["clipboard-read"])
    page.set_default_timeout(120_000)
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))

    def open_report(runs):
        for name, episodes in runs.items():
            with EpisodeWriter(tmp_path / name / "rollouts-rank0.jsonl") as log:
                for episode in episodes:
                    log.write(episode)
        cli("report", *(tmp_path / name for name in runs), "--out", tmp_path / "page.html")
        page.goto((tmp_path / "page.html").as_uri())
        page.wait_for_selector("#transcript .card")
        return page

    yield open_report
    page.close()
    assert faults == []


def turn(code, stage, speedup=None):
    return LoggedTurn(
        completion=f"Here:\n```python\n{code}\n```",
        feedback=f"stage={stage}\nline 2",
        reward=1.3 if speedup else 0.0,
        correct=bool(speedup),
        stage=stage,
        speedup=speedup,
        code=code,
    )


RUN = [
    Episode(
        "one", "kernel", "level1/relu", "Go", (turn(FIRST, "format"), turn(SECOND, "timed", 2.0)), step=1
    ),
    Episode("two", "kernel", "level1/gelu", "Go", (turn(FIRST, "compile"),), step=2),
    Episode("lost", "kernel", "level1/add", step=2, error="UNAVAILABLE: no evaluator"),
]


def test_the_page_has_the_summary_and_the_charts(show):
    page = show({"run": RUN})
    assert page.locator(".reading b").all_inner_texts()[:5] == ["50.0%", "0.0%", "50.0%", "50.0%", "2.00x"]
    expect(page.locator(".reading").first).to_have_text("50.0% 9.5 to 90.5 incomplete")
    expect(page.locator(".notices")).to_contain_text("1 episode ended in a fault")
    stages = page.get_by_role("table", name="By stage").locator("tbody tr").all_inner_texts()
    assert [row.split() for row in stages] == [
        ["format", "1", "0"],
        ["compile", "1", "1"],
        ["timed", "1", "1"],
    ]
    assert page.locator("h2").all_inner_texts()[1:] == [
        "Over training steps",
        "Stages by turn",
        "Speed",
        "Best kernel per task",
        "Turn by turn",
    ]
    points = page.locator("svg[aria-label='Correct by step'] circle")
    assert points.all_text_contents() == ["step 1: 100%", "step 2: 0%"]
    assert points.first.bounding_box()["y"] < points.last.bounding_box()["y"]
    fast_p = page.locator("svg[aria-label='fast_p by p'] circle").all_text_contents()
    assert {"p 1x: 50%", "p 2x: 0%"} <= set(fast_p)
    bars = page.locator(".bar").first.locator("span")
    assert [bar.get_attribute("title") for bar in bars.all()] == ["compile: 1 episode", "format: 1 episode"]


def test_turn_by_turn_has_code_diffs_feedback_and_errors(show):
    page = show({"run": RUN})
    second = page.locator(".turn").nth(1)
    expect(second.locator(".removed")).to_have_text("BLOCK = 1000")
    expect(second.locator(".added")).to_have_text("BLOCK = 1024")
    expect(second.locator(".feedback")).to_have_text("stage=timed\nline 2")
    second.get_by_role("button", name="Reply").click()
    assert second.locator(".view").text_content() == RUN[0].turns[1].completion
    page.get_by_label("Outcome").select_option("error")
    page.locator("#episode-rows a").click()
    expect(page.locator("#transcript")).to_contain_text("UNAVAILABLE: no evaluator")
    page.reload()
    expect(page.locator("#transcript")).to_contain_text("UNAVAILABLE: no evaluator")


def test_the_best_kernel_opens_and_saves(show):
    page = show({"run": RUN})
    best = page.locator("#task-rows tr").first
    expect(best).to_contain_text("level1/relu1 of 11.302.00x")
    with page.expect_download() as download:
        best.get_by_role("button", name="Save .py").click()
    assert download.value.suggested_filename == "kernel_level1_relu.py"
    assert download.value.path().read_text() == SECOND
    best.get_by_role("link", name="View").click()
    expect(page.locator(".turn").nth(1).locator("[aria-pressed=true]")).to_have_text("Code")
    expect(page.locator(".turn").nth(1)).to_be_in_viewport()


def test_two_runs_are_compared(show):
    solved = Episode("three", "kernel", "level1/gelu", turns=(turn(FIRST, "timed", 4.0),), step=2)
    page = show({"before": RUN, "after": [RUN[0], solved]})
    correct = page.locator(".figures .card").first
    assert correct.locator("b").all_inner_texts() == ["50.0%", "100.0%"]
    expect(correct.locator(".change.better")).to_have_text("+50.0 pt")
    expect(page.locator("#task-tally")).to_contain_text("higher on 1 task, lower on 0 and the same on 1")
    assert page.locator("svg[aria-label='fast_p by p'] polyline").count() == 2
    page.get_by_label("Run", exact=True).select_option(label="after")
    expect(page.locator("#episode-rows a")).to_have_count(2)


def solved(task, speedup=2.0, **fields):
    return Episode(f"id-{task}", "kernel", task, "Go", (turn(SECOND, "timed", speedup),), **fields)


MANY = [solved(f"level{n % 2}/task{n}", 1 + n / 100) for n in range(120)]


def test_any_number_of_runs_are_compared_on_the_tasks_that_they_share(show):
    failed = Episode("no", "kernel", "b", turns=(turn(FIRST, "compile"),))
    page = show(
        {"x": [solved("a"), solved("b")], "y": [solved("a", 4), failed], "z": [solved("a"), solved("c")]}
    )
    assert page.locator(".figures .card").first.locator("b").all_inner_texts() == ["100.0%"] * 3
    expect(page.locator(".notices")).to_have_text("Figures are of the 1 of 3 tasks that every run scored.")
    page.locator("#task-rows tr", has_text="4.00x").get_by_role("link").nth(1).click()
    expect(page.locator("#transcript")).to_contain_text("4.00x")


def test_a_link_opens_the_same_episode_after_a_resume_or_says_that_it_is_gone(show, tmp_path):
    page = show({"run": [RUN[2], *MANY[:3]]})
    page.locator("#episode-rows a", has_text="level1/add").click()
    gone = page.url
    page.locator("#episode-rows a", has_text="task1").click()
    link = page.url
    (tmp_path / "run" / "rollouts-rank0.jsonl").unlink()
    page.goto("about:blank")
    show({"run": [*MANY[:3], solved("level1/add")]})
    for address, shown in (
        (link, "level1/task1"),
        (gone, "no episode lost"),
        (link.split("#")[0] + "#episode-0-1", "no episode"),
    ):
        page.goto(address)
        expect(page.locator("#transcript h3").first).to_contain_text(shown)


def test_reload_and_back_restore_the_filters_the_pages_and_the_open_episode(show):
    def screen():
        controls = [each.input_value() for each in page.locator("input, select").all()]
        pressed = page.locator("[aria-pressed=true], [aria-sort], [aria-current=true]").all_inner_texts()
        return (
            controls,
            pressed,
            page.locator("#task-rows, #episode-rows, .pager, #transcript").all_inner_texts(),
        )

    page = show({"run": MANY})
    steps = [
        lambda: page.get_by_label("Filter episodes").press_sequentially("level1"),
        lambda: page.get_by_label("Order").select_option("fastest"),
        lambda: page.get_by_label("Outcome").select_option("timed"),
        lambda: page.locator("#episode-pager").get_by_label("Next page").click(),
        lambda: page.get_by_label("Filter tasks").fill("level0"),
        lambda: page.get_by_role("button", name="Task").click(),
        lambda: page.locator("#task-pager").get_by_label("Next page").click(),
        lambda: page.locator("#episode-rows a").last.click(),
    ]
    before = []
    for step in steps:
        before.append(screen())
        step()
    expect(page.locator("#transcript h3").first).to_have_text("level1/task1")
    page.get_by_role("button", name="Reply").click()
    last = screen()
    page.reload()
    expect(page.locator("#transcript")).to_be_in_viewport()
    expect(page.locator(".turn")).to_have_count(1)
    assert screen() == last
    for earlier in reversed(before):
        page.go_back()
        expect(page.locator("#transcript h3").first).to_have_text("level0/task0")
        assert screen() == earlier


def test_back_returns_to_the_same_place_in_the_list_and_section_links_keep_the_filters(show):
    page = show({"run": MANY})
    page.get_by_label("Order").select_option("last")
    row = page.locator("#episode-rows a").last
    row.click()
    page.locator("#episode-pager").get_by_label("Next page").click()
    page.go_back()
    expect(row).to_have_attribute("aria-current", "true")
    expect(row).to_be_in_viewport()
    page.get_by_role("link", name="Summary").click()
    expect(page.locator("h1")).to_be_in_viewport()
    assert "order=last" in page.url and "episode=id-level0%2Ftask70" in page.url


def test_a_diff_skips_turns_without_code_and_each_turns_code_can_be_copied(show):
    prose = LoggedTurn("Let me think.", stage="format", code="Let me think.")
    page = show({"run": [Episode(turns=(turn(FIRST, "compile"), prose, turn(SECOND, "timed", 2.0)))]})
    third = page.locator(".turn").nth(2)
    expect(third).to_contain_text("Changes since turn 1")
    expect(third.locator(".removed")).to_have_text("BLOCK = 1000")
    expect(page.get_by_role("button", name="Copy code")).to_have_count(2)
    for card, code in ((third, SECOND), (page.locator(".turn").first, FIRST)):
        card.get_by_role("button", name="Copy code").click()
        expect(card.get_by_role("button", name="Copied")).to_be_visible()
        assert page.evaluate("navigator.clipboard.readText()") == code
        # From here on, as on a page that is served over plain HTTP.
        page.evaluate("navigator.clipboard.writeText = undefined")


def test_a_best_kernel_from_an_episode_with_an_error_is_marked(show):
    page = show({"run": [solved("a", 3.0, error="UNAVAILABLE"), solved("a"), solved("b")]})
    rows = page.locator("#task-rows tr")
    expect(rows.first).to_contain_text("episode had an error 3.00x")
    expect(rows.last).not_to_contain_text("error")


@pytest.mark.parametrize("names", ["a", "abc"])
def test_on_a_phone_the_whole_task_table_is_on_the_screen(show, names):
    page = show(
        dict.fromkeys(names, (solved("level2/" + "Conv3d_Scaling_" * 6, 12.5, error="lost"), *MANY[:3]))
    )
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    spills = """cells => cells.filter(
        cell => cell.getBoundingClientRect().right > 390 || cell.scrollWidth > cell.clientWidth
    ).map(cell => cell.textContent)"""
    assert page.locator("#task-table :is(td, th)").evaluate_all(spills) == []
    page.get_by_role("link", name="View").first.click()
    expect(page.locator("#transcript h3").first).to_be_in_viewport()


def test_text_from_models_tasks_and_errors_stays_text(show):
    loud = LoggedTurn(
        MARKUP, MARKUP, 1.0, {MARKUP: 1, "b": 0}, True, reasoning=MARKUP, stage="timed", code=MARKUP
    )
    played = Episode(MARKUP, MARKUP, MARKUP, MARKUP, (turn(FIRST, "format"), loud))
    name = "<img src=x onerror=window.ran=1>"
    page = show({name: [played, Episode(task_id="\ud83d", error=MARKUP + "\ud83d")], "plain": [played]})
    second = page.locator(".turn").nth(1)
    for view in ("Diff", "Code", "Reply", "Thinking"):
        second.get_by_role("button", name=view, exact=True).click()
        assert MARKUP in second.locator(".view").text_content()
    for place in (
        "header",
        ".notices",
        "#task-rows",
        "#episode-rows",
        "#transcript details",
        ".turn-head >> nth=1",
    ):
        assert MARKUP in page.locator(place).text_content()
    assert page.title().startswith(name)
    assert page.locator("img").count() == 0 and page.evaluate("window.ran") is None


def test_a_run_with_nothing_scored_still_shows_its_errors(show):
    page = show({"run": RUN[2:]})
    expect(page.locator(".figures")).to_have_text("No episode was scored.")
    expect(page.locator("#transcript")).to_contain_text("no evaluator")


def test_ten_thousand_episodes_make_a_small_document_and_any_one_opens(show):
    page = show(
        {
            "run": (
                Episode(
                    f"id{n}",
                    "countdown",
                    f"task-{n}",
                    "Go",
                    (LoggedTurn(f"reply {n}", reward=n / 1e4),),
                    step=n // 8,
                )
                for n in range(10_000)
            )
        }
    )
    assert page.locator("*").count() < 2000
    assert page.locator("script[id^=chunk]").count() > 2
    page.get_by_label("Order").select_option("highest")
    page.locator("#episode-pager").get_by_label("Next page").click()
    expect(page.locator("#episode-pager")).to_contain_text("51\N{EN DASH}100 of 10,000")
    expect(page.locator("#episode-rows a").first).to_contain_text("task-9949")
    page.get_by_label("Filter episodes").fill("TASK-7777")
    page.locator("#episode-rows a").click()
    expect(page.locator(".turn .view")).to_have_text("reply 7777")


def test_a_huge_run_shortens_thinking_and_says_so_but_keeps_code_whole(show, monkeypatch):
    monkeypatch.setattr("trainer.report.run.FULL_TEXT_BYTES", 1000)
    code = "x = 1\n" * 999 + "last = 1"
    page = show(
        {"run": [Episode(turns=(LoggedTurn(code, reasoning="hm " * 9000, stage="compile", code=code),))]}
    )
    assert page.locator(".view").text_content() == code + "\n"
    page.get_by_role("button", name="Thinking").click()
    expect(page.locator(".view")).to_contain_text("25,000 characters are only in the log")


def test_a_diff_of_any_two_texts_rebuilds_both(show):
    rng = random.Random(0)
    sizes = [*(rng.randrange(12) for _ in range(200)), 2100]
    pairs = [(rng.choices("abcd", k=size), rng.choices("abcd", k=size + rng.randrange(3))) for size in sizes]
    script = "pairs => JSON.stringify(pairs.map(([before, after]) => diffLines(before, after)))"
    for (before, after), changes in zip(
        pairs, json.loads(show({"run": RUN}).evaluate(script, pairs)), strict=True
    ):
        sides = {"same": after, "added": after, "removed": before}
        assert [sides[c["kind"]][c["line"]] for c in changes if c["kind"] != "added"] == before
        assert [sides[c["kind"]][c["line"]] for c in changes if c["kind"] != "removed"] == after
