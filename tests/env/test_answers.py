"""A free-form answer is read as a person would read it, and an ambiguous one is no answer."""

import time
from string import ascii_uppercase

import pytest
from foveate.env.answers.choice import read_choice
from hypothesis import given, settings
from hypothesis import strategies as st

COLOURS = ("red", "dark red", "green", "a blue one")
QUICK = settings(max_examples=100, deadline=None, derandomize=True, database=None)


@pytest.mark.parametrize(
    "text",
    [
        "C",
        " c. ",
        "(C)",
        "**C**",
        "[c]",
        "Option C",
        "C. green",
        "c) green",
        "(C): Green.",
        "Green",
        "It is green.",
        "Based on the frames, (C)",
        "Based on the frames, I think it is C.",
        "A man holds it, so the answer is C",
        "A careful look shows (c).",
        "the answer is c",
        "Answer: C",
        "Answer:\nC",
        '{"answer": "C"}',
        r"$\boxed{\text{C}}$",
        "答案是C",
        "C, not A",
        "Not A. It is C.",
        "C rather than B",
        "It isn't red; it is green.",
        "A is wrong. B is incorrect. That leaves C.",
        "Neither A nor B fits; C does.",
        "C is correct, although B comes close.",
        "C. The red one belongs to somebody else.",
        "The answer is C. Option A describes another scene.",
        "The answer is A. Wait, actually the answer is C.",
        "I would pick A at first. Final answer: C",
        "A. red\nB. dark red\nC. green\nD. a blue one\nAnswer: C",
        "The T-shirt made in the U.S.A. is green",
    ],
)
def test_reads_the_option_that_is_meant(text):
    assert read_choice(text, COLOURS) == "C"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "...",
        "A or B",
        "a or b",
        "A/B",
        "A, C",
        "AB",
        "(A) and (C)",
        "Either A or B depending on the light",
        "The answer is A or B.",
        "The answer is A, or maybe C",
        "The answer is A. The answer is C.",
        "It could be A. It could be C.",
        "red or green",
        "A. green",
        "Not A",
        "The answer is not C.",
        "E",
        "The answer is F",
        "A or F",
        "A man walks by",
        "Because",
        "I cannot tell whether it is green",
        "A. red\nB. dark red\nC. green\nD. a blue one",
    ],
)
def test_none_or_several_is_no_answer(text):
    assert read_choice(text, COLOURS) is None


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("It looks dark red to me", COLOURS, "B"),
        ("A blue one", COLOURS, "D"),
        ("A because it is bright", COLOURS, "A"),
        ("A is the best fit", COLOURS, "A"),
        ("The answer is A given the first frame", COLOURS, "A"),
        ("He takes vitamin C.", ("vitamin C", "iron", "zinc"), "A"),
        ("C washes up", ("C washes up", "C cooks", "C reads"), "A"),
        ("B, as C is at the stove", ("C washes up", "C cooks", "C reads"), "B"),
        ("I think it is B", tuple("klmnopqrst"), "B"),
        ("I", tuple("klmnopqrst"), "I"),
        ("A", ("B", "A"), "A"),
        ("2", ("3", "2", "12"), "B"),
        ("About 2.5", ("5", "2"), None),
        ("The answer is (B) K", ("Fe", "K"), "B"),
        ("CO", ("Co", "CO"), "B"),
        ("No, it is shut.", ("Yes", "No"), "B"),
        ("I have no idea", ("Yes", "No"), None),
        ("None of the above.", ("one", "none of the above"), "B"),
        ("happy", ("sad", "happy", "happy"), None),
        ("C. happy", ("sad", "happy", "happy"), "C"),
        ("", ("", "full"), None),
    ],
)
def test_options_shape_the_reading(text, options, expected):
    assert read_choice(text, options) == expected


@QUICK
@given(
    st.text("ABCIab().: \nornt#\u0130\u017f", max_size=40), st.lists(st.text("Aab (.#\u0130", max_size=6), max_size=26)
)
def test_any_text_gives_an_offered_letter_or_none(text, options):
    assert read_choice(text, options) in (None, *ascii_uppercase[: len(options)])


@QUICK
@given(st.permutations(ascii_uppercase), st.sampled_from(["{}", "({})", "I think the answer is {}.", "{}, not {}"]))
def test_every_letter_is_read_alike(letters, form):
    options = [f"thing {number}" for number in range(26)]
    assert read_choice(form.format(*letters), options) == letters[0]
    assert read_choice("{} or {}".format(*letters), options) is None


@pytest.mark.parametrize("unit", [" ", "(", "A or ", "answer is ", "not the a ", "red ", "B.\n", "wait the ( C "])
def test_long_replies_are_read_quickly(unit):
    start = time.process_time()
    read_choice(unit * (50_000 // len(unit)) + "?", COLOURS)
    assert time.process_time() - start < 2
