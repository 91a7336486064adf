"""What models write around an answer: thoughts, tags, boxes and emphasis. Each family has its own spelling."""

import re

_THOUGHT_NAME = r"(?:\w{1,12}:)?(?:think|thinking|thought|thoughts|reason|reasoning|analysis)"
_OTHER_THOUGHT_TAGS = (
    ("\u25c1think\u25b7", "\u25c1/think\u25b7"),  # Kimi-VL
    ("[THINK]", "[/THINK]"),  # Magistral
    ("<|begin_of_thought|>", "<|end_of_thought|>"),  # OpenThinker
    ("<|START_THINKING|>", "<|END_THINKING|>"),  # Command A
    ("<|channel>thought", "<channel|>"),  # Gemma 4
    ("<|channel|>analysis<|message|>", "<|channel|>final<|message|>"),  # gpt-oss
)
_OPENINGS = "|".join(re.escape(opening) for opening, _ in _OTHER_THOUGHT_TAGS)
_CLOSINGS = "|".join(re.escape(closing) for _, closing in _OTHER_THOUGHT_TAGS)
_THOUGHT_OPENING = re.compile(rf"<{_THOUGHT_NAME}>|{_OPENINGS}", re.IGNORECASE)
# A server that leaves out special tokens turns the end of gpt-oss's thought into "assistantfinal".
_THOUGHT_CLOSING = re.compile(rf"</{_THOUGHT_NAME}>|{_CLOSINGS}|assistantfinal", re.IGNORECASE)
_THOUGHT = re.compile(r"<think>(.*?)(?:</think>|\Z)", re.DOTALL)

_OTHER_ANSWER_TAG = re.compile(r"<(/?)(?:answer|final_answer|conclusion)>", re.IGNORECASE)
_ANSWER = re.compile(r"<answer>(.*?)(?:</answer>|\Z)", re.DOTALL)
_BOX = re.compile(
    r"<\|begin_of_box\|>(?P<glm>[^<]*+)<\|end_of_box\|>|\\(?:boxed|fbox)\s?\{(?P<latex>(?:[^{}]|\{[^{}]*+\})*+)\}"
)
_CONTROL_TOKEN = re.compile(r"<[|\uff5c][\w\u2581]{1,40}[|\uff5c]>|<end_of_(?:turn|utterance)>")
_HTML_EMPHASIS = re.compile(r"</?(?:b|i|u|p|em|strong|code|response|output)>|<br ?/?>|</s>", re.IGNORECASE)
_LATEX_TEXT = re.compile(r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*+)\}")
_STARS = re.compile(r"(?<![\w*])(\*{1,3})(?=[^\s*])([^*]++)\1(?![\w*])")
"""Markdown's emphasis, and not the stars of "2*3*4" or "A*"."""
_MATHS = re.compile(r"\$\$?([^$]++)\$\$?\.?|\\[(\[](.+)\\[)\]]\.?", re.DOTALL)


def split_thought(reply: str) -> tuple[str, str]:
    """Return what a reply thinks, and what it says. If another tag encloses its answer, ours takes its place."""
    reply = _THOUGHT_CLOSING.sub("</think>", _THOUGHT_OPENING.sub("<think>", reply))
    # Some chat templates open the thought themselves, so that a reply holds only its end.
    unopened, _, said = _THOUGHT.sub("", reply).rpartition("</think>")
    thoughts = [unopened, *_THOUGHT.findall(reply)]
    if "<answer>" not in said:
        said = _OTHER_ANSWER_TAG.sub(r"<\1answer>", said)
    return "\n".join(filter(None, thoughts)), said


def tagged_answers(text: str) -> list[str]:
    """Return the distinct texts that stand in an answer's tags."""
    return list(dict.fromkeys(answer.strip() for answer in _ANSWER.findall(text)))


def boxed_answers(text: str) -> list[str]:
    """Return the distinct texts that stand in boxes."""
    answers = [undecorated(box["glm"] or box["latex"] or "") for box in _BOX.finditer(text)]
    return list(dict.fromkeys(filter(None, answers)))


def without_layout_tags(text: str) -> str:
    """Leave out HTML's emphasis, and tags that only enclose the whole reply."""
    return _HTML_EMPHASIS.sub(" ", text)


def undecorated(text: str) -> str:
    """Leave out emphasis, the marks of a formula, and control tokens that a server let through."""
    text = without_layout_tags(_CONTROL_TOKEN.sub(" ", text))
    text = _STARS.sub(r"\2", _LATEX_TEXT.sub(r"\1", text)).strip()
    formula = _MATHS.fullmatch(text)
    return (formula[1] or formula[2]).strip() if formula else text
