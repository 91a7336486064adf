"""`foveate dialogues`: a file of dialogues that teach the reply format, written with no model."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from ..env import EnvConfig, Question, VideoEnv, VideoError
from ..errors import InputError, printable
from ..progress import progress
from ..storage.agent import AGENT_FILE, save_agent
from ..storage.folder import require_free, require_writable
from ..tasks import DataConfig
from ..training.faults import Fault, disk_advice, require_mostly_readable
from .dialogues import Dialogue, write_dialogues
from .teacher import format_teacher, play_scripted, require_scriptable


def write_scripted_dialogues(
    data: DataConfig, env: EnvConfig, output_dir: str, dialogues_per_question: int, seed: int
) -> None:
    """Write `dialogues.jsonl` and the agent's settings, or neither. A question that fails is named and left out."""
    folder = Path(output_dir).expanduser()
    path = folder / "dialogues.jsonl"
    require_free(folder, [path.name, AGENT_FILE])
    require_writable(folder)
    require_scriptable(env)
    questions = data.weighted(data.load_labelled())
    VideoEnv(questions, env)  # Making the environment checks the names of its tools and its memory.
    require_mostly_readable(questions, env)

    script = _Script(env, dialogues_per_question, seed)
    with disk_advice(folder):
        folder.mkdir(parents=True, exist_ok=True)
        write_dialogues(path, script.dialogues(questions))
        try:
            save_agent(env, folder)
        except BaseException:  # Without the settings, SFT would replay the dialogues as another agent.
            path.unlink()
            raise
    skipped = f", and skipped {script.skipped} of the {len(questions)} questions" if script.skipped else ""
    print(f"Wrote {script.written} dialogues to {path}{skipped}")


class _Script:
    def __init__(self, env: EnvConfig, dialogues_per_question: int, seed: int) -> None:
        self.env = env
        self.dialogues_per_question = dialogues_per_question
        self.seed = seed
        self.written = 0
        self.skipped = 0
        self._named_errors: set[str] = set()

    def dialogues(self, questions: Sequence[Question]) -> Iterator[Dialogue]:
        for question in progress(questions, "Writing dialogues", "question"):
            try:
                dialogues = [self._dialogue(question, number) for number in range(self.dialogues_per_question)]
            except (InputError, VideoError) as error:
                self._skip(Fault.of(question, error))
            else:
                self.written += len(dialogues)
                yield from dialogues
        if not self.written:
            raise InputError(f"each of the {len(questions)} questions failed, so there are no dialogues to write")

    def _dialogue(self, question: Question, number: int) -> Dialogue:
        dialogue, is_right = play_scripted(question, format_teacher, self.env, f"{self.seed} {question.id} {number}")
        if not is_right:
            raise InputError("no reply can hold its answer as it is written; reword the answer")
        return dialogue

    def _skip(self, fault: Fault) -> None:
        self.skipped += 1
        if fault.message not in self._named_errors:
            self._named_errors.add(fault.message)
            tqdm.write(f"Skipping {printable(fault.message)}", sys.stderr)
