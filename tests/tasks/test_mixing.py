"""Several files, a set's parts, samples and weights."""

from collections import Counter
from dataclasses import replace

import pytest
from foveate.errors import InputError
from foveate.tasks import DataConfig, load_questions


def rows(count, name="q", **fields):
    return [{"video": "a.mp4", "question": f"{name} {number}?", "answer": "yes"} | fields for number in range(count)]


def by_entry(questions):
    return Counter(dict(question.categories)["data"] for question in questions)


@pytest.fixture
def mix(write):
    return DataConfig(data=(str(write("big.json", rows(90))), str(write("small.parquet", rows(7, "r")))))


def test_files_of_one_name_load_together_wherever_they_lie(write, tmp_path):
    for folder in ("old", "old/extra"):
        write(f"{folder}/train.csv", "video,question,answer\na.mp4,Who?,Al\n")
    ids = [question.id for question in load_questions([tmp_path / "old/train.csv", tmp_path / "old/extra/train.csv"])]
    (tmp_path / "old").rename(tmp_path / "new")
    moved = load_questions([tmp_path / "new/train.csv", tmp_path / "new/extra/train.csv"], videos=["/x", "/y"])
    assert ids == [question.id for question in moved] == ["train#1_1", "train#2_1"]
    assert [question.video_path for question in moved] == ["/x/a.mp4", "/y/a.mp4"]


def test_files_may_share_ids_but_not_questions(write):
    first, second, copy = (write(f"{file}.json", rows(1, name, id=1)) for file, name in ("aq", "br", "cq"))
    assert [question.id for question in load_questions([first, second])] == ["1", "b/1"]
    with pytest.raises(InputError, match=r"c\.json: question '1' is also in .*a\.json"):
        load_questions([first, copy])
    with pytest.raises(InputError, match="twice"):
        load_questions([first, first.parent / "[ab].json"])


def test_a_folder_with_several_parts_asks_which(write, tmp_path):
    for name in ("MC/test-00000-of-00002", "MC/test-00001-of-00002", "OE/test-00000-of-00001"):
        write(f"hub/{name}.parquet", rows(2, name))
    with pytest.raises(InputError, match=r"(?s)2 parts.*hub/MC\n.*hub/OE"):
        load_questions(tmp_path / "hub")
    write("hub/MC/._test-00000-of-00002.parquet", rows(1))
    assert len(load_questions(tmp_path / "hub/MC")) == 4

    write("hub/OE/train-00000-of-00001.parquet", rows(3))
    with pytest.raises(InputError, match=r"(?s)2 parts.*OE/test-\*\n.*OE/train-\*"):
        load_questions(tmp_path / "hub/OE")
    assert len(load_questions(tmp_path / "hub/OE/train-*")) == 3
    write("hub/OE/test-00000-of-00001.parquet", rows(2, "hidden", answer=None))
    assert len(load_questions(tmp_path / "hub/OE")) == 5


def test_max_questions_is_a_seeded_sample_of_a_sorted_file(write, caplog):
    config = DataConfig(data=str(write("q.json", rows(100) + rows(100, answer="no"))), max_questions=50)
    selection = config.select()
    assert (len(set(selection.questions)), selection.not_sampled) == (50, 150)
    assert 15 <= sum(question.answer == "no" for question in selection.questions) <= 35
    assert "random sample (data_seed 0) of 50 of 200" in caplog.text
    assert config.load() == selection.questions != replace(config, data_seed=1).load()
    assert set(selection.questions) < set(replace(config, max_questions=60).load())
    assert [question.id for question in replace(config, data_seed=None).load()] == [f"q_{n}" for n in range(1, 51)]


def test_weights_repeat_questions_only_for_training(mix):
    config = replace(mix, data_weights=(3, 1))
    questions = config.load()
    assert questions == mix.load() == mix.weighted(questions) and by_entry(questions) == {"big": 90, "small": 7}
    weighted = config.weighted(questions)
    assert by_entry(weighted) == {"big": 90, "small": 30} and len({question.id for question in weighted}) == 120
    assert set(Counter(question.question for question in weighted).values()) == {1, 4, 5}
    assert weighted == config.weighted(questions) != replace(config, data_seed=1).weighted(questions)
    assert config.held_out("other.json").data_weights == ()


@pytest.mark.parametrize(("count", "shares"), [(8, {"big": 4, "small": 4}), (30, {"big": 23, "small": 7})])
def test_a_sample_follows_the_weights_and_repeats_nothing(mix, count, shares):
    assert by_entry(set(replace(mix, data_weights=(1, 1), max_questions=count).load())) == shares


def test_one_path_is_one_setting_however_it_is_given():
    assert DataConfig(data=["q.csv"], videos=["clips"]) == DataConfig(data="q.csv", videos="clips")
    assert DataConfig(data=("a", "b"), videos=("x", "y", "z")).held_out("c").videos == "z"
    assert DataConfig(data=("a", "b"), videos=("x", "y")).held_out("c").videos is None
    for settings in ({"data_weights": (1,)}, {"data_weights": (1, 0)}, {"videos": tuple("wxyz")}):
        with pytest.raises(InputError, match=next(iter(settings))):
            DataConfig(data=("a", "b"), **settings)
