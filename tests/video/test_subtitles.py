import json

import pytest
from foveate.env import InputError, VideoError
from foveate.video.subtitles import Subtitles

ONE, TWO = "00:00:01,000 --> 00:00:02,000", "00:00:03,000 --> 00:00:04,000"
VTT_ONE, VTT_TWO = "00:01.000 --> 00:02.000 align:start", "00:00:03.000 --> 00:00:04.000"
ASS = """[Script Info]
ScriptType: v4.00+

[V4+ Styles]

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Comment: 0,0:00:01.00,0:00:02.00,Default,,0,0,0,,check this
Dialogue: 0,0:00:01.00,0:00:02.00,Default,,0,0,0,,{\\i1}It was\\N1984
Dialogue: 0,0:00:03.00,0:00:04.00,Default,,0,0,0,,42
"""
FILES = {
    "plain.srt": f"1\n{ONE}\nIt was\n1984\n\n2\n{TWO}\n42",
    "windows.srt": f"\ufeff1\r\n{ONE}\r\nIt was\r\n1984\r\n\r\n2\r\n{TWO}\r\n42\r\n",
    "converted_twice.srt": f"1\n{ONE}\nIt was\n1984\n\n2\n{TWO}\n42\n".replace("\n", "\r\r\n"),
    "blank_lines.srt": f"1\n{ONE}\n\nIt was\n\n1984\n\n\n2\n{TWO}\n\n42\n\n",
    "no_blank_lines.srt": f"1\n{ONE}\nIt was 1984\n2\n{TWO}\n42\n",
    "no_numbers.srt": f"{ONE}\nIt was\n1984\n\n{TWO}\n42\n",
    "styled.srt": f'1\n{ONE} X1:1 X2:9\n{{\\an8}}<font color="red">It <i>was</i></font> 1984\n\n2\n{TWO}\n<b>42</b>\n',
    "notes.vtt": f"WEBVTT\n\nNOTE a\n\nintro\n{VTT_ONE}\n<v Al>It was\n1984\n\nNOTE\n0.9\n\nend\n{VTT_TWO}\n42\n",
    "youtube.vtt": f"WEBVTT\nKind: captions\n\n{VTT_ONE}\n \nIt<00:00:01.500><c> was</c>&nbsp;1984\n\n{VTT_TWO}\n42\n ",
    "empty_cue.vtt": f"WEBVTT\n\n00:00.000 --> 00:01.000\n\nname\n{VTT_ONE}\nIt was 1984\n\n{VTT_TWO}\n42\n",
    "renamed.vtt": f"1\n{ONE}\nIt was 1984\n\n2\n{TWO}\n42\n",
    "a.ass": ASS,
    "a.json": json.dumps(
        [{"start": "0:01", "end": "00:00:02.0", "line": "It was 1984"}, {"timestamp": [3, "4"], "text": "42"}]
    ),
}


def subtitles_of(path, text):
    path.write_bytes(text.encode())
    return Subtitles(str(path))


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_cues(name, tmp_path):
    subtitles = subtitles_of(tmp_path / name, FILES[name])
    assert [cue for cue in subtitles.cues() if cue[2]] == [(1, 2, "It was 1984"), (3, 4, "42")]


def test_text_that_only_looks_like_markup_stays(tmp_path):
    text = r"1 < 2 {sighs} <answer>A</answer> C:\new a --> b"
    assert subtitles_of(tmp_path / "a.srt", f"1\n{ONE}\n{text}\n").at(1) == text


def test_a_rewritten_file_is_read_again(tmp_path):
    assert subtitles_of(tmp_path / "a.srt", "").cues() == ()
    assert subtitles_of(tmp_path / "a.srt", FILES["plain.srt"]).at(3) == "42"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"1\n{ONE}\na\n\n2\n00:00:03 --> 00:00:04\nb\n", "line 6 has the times '00:00:03 --> 00:00:04'"),
        (f"WEBVTT\n\n{ONE}\na\n", r"line 3 .* like 00:00:01\.000"),
        ("<html>Not found</html>", "cannot read subtitles"),
    ],
)
def test_a_cue_is_never_lost_in_silence(text, cause, tmp_path):
    with pytest.raises(InputError, match=cause) as raised:
        subtitles_of(tmp_path / "a.srt", text).cues()
    assert isinstance(raised.value, VideoError), "an episode survives only a VideoError"


def test_a_bad_cue_in_json_is_named(tmp_path):
    cues = [{"timestamp": [0, 1], "text": "a"}, {"timestamp": [None, 2], "text": "b"}]
    with pytest.raises(InputError, match="cue 2 needs a start"):
        subtitles_of(tmp_path / "a.json", json.dumps(cues)).cues()
