"""The docs' commands, keys and links are true."""

import re
import shlex
from dataclasses import fields, is_dataclass
from pathlib import Path

import pytest
from foveate.env import EnvConfig
from foveate.scripts import ablate, bench, check, commands, demo, distill, merge, train
from foveate.scripts.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODULES = (ablate, bench, check, commands, demo, distill, merge, train)
KEYS = {f.name: f.default for m in MODULES for cls in vars(m).values() if is_dataclass(cls) for f in fields(cls)}
OTHER_FLAGS = {"config", "help", "key", "slow"}
COMPOSED_NAMES = {"option_a", "val_3", "peer_seconds_without_generation"}
SOURCE = " ".join(
    f"{path.name} {path.read_text()}"
    for pattern in ("*.py", "[!.]*/**/*.py", "configs/*/*")
    for path in ROOT.glob(pattern)
)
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
def test_keys_in_the_text_exist(page):
    """A flag in backticks is some command's, and any other name in snake case occurs in the source."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    quoted = " ".join(re.findall(r"`([^`]+)`", prose))
    assert set(re.findall(r"(?<![\w-])--(\w+)", quoted)) <= KEYS.keys() | OTHER_FLAGS
    assert {name for name in re.findall(r"`([a-z]+(?:_[a-z0-9]+)+)`", prose) if name not in SOURCE} <= COMPOSED_NAMES


def test_the_table_of_keys_has_the_true_defaults():
    rows = re.findall(
        r"^\| (`.*?) \| ([^|]+) \|", (ROOT / "docs/configuration.md").read_text().split("most\n")[1], re.M
    )
    pairs = [pair for keys, values in rows for pair in zip(re.findall(r"`(\w+)`", keys), values.split(", "))]
    stated = {key: value.strip("`") for key, value in pairs if re.fullmatch(r"[\d.]+|false|`\w+`", value)}
    actual = vars(EnvConfig()) | {key: value for key, value in KEYS.items() if value is not None}
    assert len(stated) > 10 and stated == {key: str(actual[key]).lower() for key in stated}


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
