"""The report, in a real browser that has no network."""

import json
import os
import shutil
from dataclasses import replace

import pytest
from foveate.env import EnvConfig, VideoError
from foveate.env.protocol import answer_reply, call_reply, select_reply
from foveate.errors import InputError
from foveate.evaluation import evaluate, write_report
from foveate.storage.records import json_lines, read_records
from scripted_policy import Scripted

HOSTILE = "</script><script>document.title = 'run'</script><img src=x onerror=\"document.title = 'run'\"><!-- $data"


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium: apt-get install chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        # Chromium's sandbox refuses to start as root.
        launched = playwright.chromium.launch(executable_path=path, chromium_sandbox=os.geteuid() != 0)
        yield launched
        launched.close()


@pytest.fixture
def visit(browser):
    """Opens a folder's report, and fails the test if that page logs anything or asks for any other file."""
    context, complaints = browser.new_context(offline=True), []

    def open_report(folder):
        page, address = context.new_page(), (folder / "report.html").as_uri()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("request", lambda request: request.url == address or complaints.append(request.url))
        page.goto(address)
        return page

    yield open_report
    context.close()
    assert not complaints


@pytest.fixture(scope="module")
def evaluated(questions, tmp_path_factory):
    """q0 is right and full of markup, q1 wrong, q2 right in free text, and q3 an error."""

    def reply(request):
        if request.question_id == "q3":
            return VideoError(HOSTILE)
        if request.turn == 0:
            return select_reply([5, 6], f"P: {HOSTILE} O: a red wall H: red U: when R: to see", "look")
        return "It is (C)" if request.question_id == "q2" else answer_reply("A", HOSTILE)

    asked = [replace(q, categories=(("type", kind),)) for q, kind in zip(questions, [HOSTILE, "why", "why", "how"])]
    asked[0] = replace(asked[0], question=HOSTILE, options=(HOSTILE, "b", "c"), evidence=((4.0, 7.0),))
    evaluate(Scripted(reply, EnvConfig(max_turns=2)), asked, folder := tmp_path_factory.mktemp("evaluated"))
    write_report(folder, thumbnail_seconds=600)
    return folder


def test_markup_is_shown_as_text(visit, evaluated):
    page = visit(evaluated)
    assert page.inner_text("h3") == HOSTILE
    assert page.locator("dd").all_inner_texts().count(HOSTILE) == 2
    assert HOSTILE in page.inner_text(".panels") and HOSTILE in page.locator(".option").first.inner_text()
    page.get_by_role("button", name="error 1").click()
    assert page.inner_text(".episode .notice") == HOSTILE
    assert page.title() == f"{evaluated.name} · foveate" and page.locator("script").count() == 2


def test_an_episode_shows_where_it_looked_and_what_it_earned(visit, evaluated):
    page = visit(evaluated)
    assert "50.0%" in page.inner_text(".tiles") and "Accuracy by frames" in page.inner_text(".panels")
    assert page.eval_on_selector_all(".frames img", "all => all.map(img => img.naturalWidth)") == [64] * 5
    lefts = page.eval_on_selector_all(".track i", "all => all.map(mark => parseFloat(mark.style.left))")
    assert lefts == [15, 50, 80, 25, 30, 20]
    text = page.inner_text(".episode")
    assert all(part in text for part in ("margin +1.00", "summary 1", "stop 1", "hypothesis\nred", "select\n5, 6"))


def test_filters(visit, evaluated):
    page = visit(evaluated)

    def listed():
        return [text.split(" · ")[1] for text in page.locator(".item small").all_inner_texts()]

    page.get_by_role("button", name="right 2").click()
    assert listed() == ["q0", "q2"]
    page.get_by_label("category").select_option("type: why")
    assert listed() == ["q2"] and "invalid: malformed" in page.inner_text(".episode")
    page.get_by_role("button", name="wrong 1").click()
    assert listed() == ["q1"]
    page.get_by_role("searchbox").fill("nothing like it")
    assert listed() == [] and page.locator(".episode").count() == 0


def test_a_training_run_of_5000_episodes_builds_few_elements_and_bounded_thumbnails(visit, evaluated, tmp_path):
    played = read_records(evaluated / "trajectories.jsonl")
    episodes = [played[n % 3] | {"step": n // 100, "episode": n % 100, "advantage": 0.25} for n in range(5000)]
    metrics = [{"step": step, "loss": 1.0, "reward": step / 2, "grad_norm": float("nan")} for step in range(50)]
    (tmp_path / "trajectories.jsonl").write_text(json_lines(episodes))
    (tmp_path / "metrics.jsonl").write_text(json_lines([*metrics, {"step": 49, "eval_accuracy": 0.5}]))
    write_report(tmp_path, thumbnail_seconds=600, max_thumbnails=50)
    page = visit(tmp_path)
    shown = json.loads(page.text_content("#data"))["episodes"]
    assert sum(len(turn) for episode in shown for turn in episode["thumbnails"] or []) == 50
    assert page.inner_text(".count") == "5,000 episodes" and page.locator("*").count() < 1000
    assert page.locator(".curve p").all_inner_texts()[:2] == ["reward 24.5 at step 49", "eval_accuracy 0.5 at step 49"]
    assert "advantage 0.25" in page.inner_text(".episode") and page.locator(".frames img").count() == 5
    page.get_by_role("button", name="Show more").click()
    assert page.locator(".item").count() == 200
    page.get_by_label("step").select_option("step 3")
    assert page.inner_text(".count") == "100 episodes" and "Frames at 5 s, 6 s" in page.inner_text(".episode")


def test_one_open_question_and_a_run_with_metrics_alone(visit, questions, tmp_path):
    evaluate(
        Scripted(lambda _: answer_reply("a cat")), [replace(questions[0], options=(), answer=None)], tmp_path / "a"
    )
    page = visit(tmp_path / "a")
    assert "answer\na cat" in page.inner_text(".episode") and page.locator(".list, .tiles").count() == 0

    with pytest.raises(InputError, match="output_dir of a run"):
        write_report(tmp_path)
    (tmp_path / "metrics.jsonl").write_text(json_lines([{"step": 1, "loss": 2.0}]))
    write_report(tmp_path)
    assert visit(tmp_path).inner_text(".curve p") == "loss 2 at step 1"


def test_crops_calls_and_the_observers_reports_are_shown(visit, questions, tmp_path):
    def reply(request):
        if request.role == "observer":
            return HOSTILE
        return answer_reply("A") if request.turn else call_reply("crop", {"time_s": 2, "box": [0, 0, 0.5, 0.5]})

    config = EnvConfig(agent="lenswalk", tools=("crop",), observer="eyes")
    evaluate(Scripted(reply, config), questions[:1], tmp_path)
    write_report(tmp_path, thumbnail_seconds=600)
    page = visit(tmp_path)
    assert page.eval_on_selector(".frames img", "img => [img.naturalWidth, img.naturalHeight]") == [32, 48]
    text = page.inner_text(".episode")
    assert all(part in text for part in ("2 s, cropped", f"observer\n{HOSTILE}", '"box": [0, 0, 0.5, 0.5]'))
