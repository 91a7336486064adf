"""Remove what a training set wrote into its questions and answers for its own trainer's prompt."""

import re

PLACEHOLDER = r"<(?:video|image)>"
_PLACEHOLDERS = re.compile(rf"\A(?:{PLACEHOLDER}\s*)+|(?:{PLACEHOLDER}\s*)+\Z|^{PLACEHOLDER}\n", re.MULTILINE)
"""Where a trainer puts the frames: before the question, after it, or on a line of their own."""
_ANSWER_TAGS = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.DOTALL)
_BOXED = re.compile(r"\\boxed\{(.*)\}", re.DOTALL)

_SENTENCE_START = re.compile(r"(?<=[.?!])[^\S\n]+(?=[A-Z])|\n\s*")
_ABOUT_TAGS = r".*(?:<think>|<answer>|\\boxed\{\}).*"
_ABOUT_LETTERS = (
    r"(?:(?:please|only|just) )*(?:answer|reply|respond|provide|give|output|return)\b"
    r".*\b(?:option's letter|option letter|letter of the|letter only|letter followed|letter from the|letter \(|"
    r"(?:with|using|only) (?:only )?(?:a|one|the) (?:single )?letter\W*$).*"
)
_ABOUT_OPTIONS = (
    r"(?:(?:please|only|just|directly) )*(?:answer|reply|respond|provide|give|output|return|select|choose|pick) "
    r"(?:(?:with|only|just|directly|the|a|an|one|your|best|correct|right|most|appropriate|single) )*"
    r"(?:option|answer|choice)(?: (?:only|directly))?"
)
_ANSWER_CUE = r"(?:the )?(?:(?:best|correct|final|your) )?(?:answer|option)(?: is)?:\s*\(?"
_FOR_ANY_QUESTION = re.compile(_ABOUT_TAGS, re.IGNORECASE)
_FOR_A_CHOICE = re.compile(f"{_ABOUT_TAGS}|{_ABOUT_LETTERS}", re.IGNORECASE)
_AFTER_OPTIONS = re.compile(rf"{_FOR_A_CHOICE.pattern}|{_ABOUT_OPTIONS}\W*|{_ANSWER_CUE}", re.IGNORECASE)


def without_placeholders(question: str) -> str:
    if "<" not in question:
        return question
    return _PLACEHOLDERS.sub("", question).strip()


def without_closing_instruction(text: str, has_options: bool = False, after_options: bool = False) -> str:
    """Drop the last sentences, if they say only how to write the reply. Our prompt says that in its own way.

    The first sentence always stays, and so does an instruction that bears on the answer, such as "Use one word".
    """
    instruction = _AFTER_OPTIONS if after_options else _FOR_A_CHOICE if has_options else _FOR_ANY_QUESTION
    end = len(text)
    for gap in reversed(list(_SENTENCE_START.finditer(text))):
        sentence = " ".join(text[gap.end() : end].split())
        if sentence.endswith("?") or not instruction.fullmatch(sentence):
            break
        end = gap.start()
    return text[:end].rstrip()


def bare_answer(answer: str) -> str:
    """Return what is inside `<answer>` tags, after any reasoning, or inside `\\boxed{}`."""
    if "<answer>" in answer and (tagged := _ANSWER_TAGS.findall(answer)):
        answer = tagged[-1].strip()
    if answer.startswith("\\") and (boxed := _BOXED.fullmatch(answer)):
        answer = boxed[1].strip()
    return answer
