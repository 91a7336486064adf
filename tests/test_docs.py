"""The docs' commands, keys and links are true."""

import re
import shlex
from pathlib import Path

import pytest
from foveate.scripts.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMAND = re.compile(r"(?:^foveate |foveate\.scripts\.cli |(?=\btrain_(?:sft|grpo)\.py ))(\w+)(?:\.py)?( .*)?$", re.M)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_take_the_flags_shown(page, capsys):
    shell = "\n".join(re.findall(r"```(?:sh|bash)\n(.*?)```", page.read_text(), re.S)).replace("\\\n", " ")
    for command, rest in COMMAND.findall(shell):
        with pytest.raises(SystemExit) as stop:
            main([command, "--help"])
        known, words = set(re.findall(r"--\w+", capsys.readouterr().out)), shlex.split(rest, comments=True)
        assert stop.value.code == 0 and {word for word in words if word.startswith("--")} <= known
    assert all((ROOT / path).is_file() for path in re.findall(r"\bconfigs/[\w/]+\.\w+", page.read_text()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readmes_episode_runs(data, monkeypatch, capsys):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    monkeypatch.chdir(data)
    exec(code.replace("runs/demo/data/test.jsonl", "questions.jsonl"), {})
    assert "Frame 9 (9.0 s)" in capsys.readouterr().out
