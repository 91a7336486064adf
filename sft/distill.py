"""A teacher model plays the environment, which never shows it the label. Its good dialogues become SFT data."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from tqdm import tqdm

from ..env import EnvConfig, Question
from ..env.protocol import with_answer
from ..errors import InputError
from ..policy import ModelConfig, Policy, SamplingConfig, Trajectory, load_policy
from ..policy.episode import Episode, play, with_prefetch
from ..process import rank_and_ranks
from ..storage.agent import FILE_NAME, save_agent
from ..storage.identity import SPEED_SETTINGS, fingerprints, settings_of
from ..storage.journal import Journal
from ..storage.records import CONFIG_FILE, FORMAT_VERSION, Record, write_record
from .config import DistillConfig
from .dialogues import TURNS, Dialogue, DialogueTurn, write_dialogues
from .replies import Replies

_MAY_CHANGE = (*SPEED_SETTINGS, "output_dir", "min_look_share")
"""Settings that may differ when a run continues."""


def distill(
    model: ModelConfig, env: EnvConfig, sampling: SamplingConfig, config: DistillConfig, questions: Sequence[Question]
) -> Record:
    """Write `dialogues.jsonl` and `results.json` into `output_dir`, and return the results.

    A run that the folder already holds is continued. Under a launcher each rank takes a share of the questions; the
    last to finish writes the dialogues, and the others return an empty dict.
    """
    folder, settings = Path(config.output_dir), settings_of(model, env, sampling, config)
    # Unlike a score, paid-for dialogues stay good when the code is upgraded.
    inputs = fingerprints(settings, questions)
    settings |= {key: inputs[key] for key in ("questions_hash", "plugins_hash")}
    ids = [question.id for question in questions]
    journal = Journal(folder / "attempts.jsonl", settings, ids, lambda record: record["id"], _MAY_CHANGE)
    for path in (folder / name for name in ("dialogues.jsonl", "results.json", FILE_NAME)):
        if path.exists() and not (folder / CONFIG_FILE).exists():
            raise InputError(f"{path} exists; choose another output_dir, or delete the file")
    if pending := [questions[index] for index in journal.pending()]:
        models = [model.model, env.observer, model.judge, model.reasoning_effort]
        replies = Replies(folder / "replies.jsonl", journal.lock, models)
        _Teacher(load_policy(model, env), sampling, config, replies).teach(pending, journal)
    with journal.lock:
        if (records := journal.finish()) is None:
            return {}
        dialogues = [
            Dialogue(question, TURNS.validate_python(record["turns"]))
            for question, record in zip(questions, records)
            if record["turns"]
        ]
        kept = with_floor(dialogues, config.min_look_share if env.tools else 0, sampling.seed)
        results = {"format_version": FORMAT_VERSION, **_figures(records, kept), "config": settings}
        write_dialogues(folder / "dialogues.jsonl", kept)
        save_agent(env, folder)
        write_record(folder / "results.json", results)
        if not results["errors"]:
            (folder / "replies.jsonl").unlink(missing_ok=True)
    return results


def with_floor(dialogues: Sequence[Dialogue], look_share: float, seed: int) -> list[Dialogue]:
    """Leave out as few immediate answers as it takes for `look_share` of the dialogues to look first."""
    immediate = [index for index, dialogue in enumerate(dialogues) if len(dialogue.turns) == 1]
    looking = len(dialogues) - len(immediate)
    most = math.floor(looking / look_share + 1e-9) if look_share else len(dialogues)
    dropped = set(random.Random(seed).sample(immediate, max(0, len(dialogues) - most)))
    return [dialogue for index, dialogue in enumerate(dialogues) if index not in dropped]


class _Teacher:
    def __init__(self, policy: Policy, sampling: SamplingConfig, config: DistillConfig, replies: Replies) -> None:
        self.policy, self.sampling, self.config, self.replies = policy, sampling, config, replies
        self._records: dict[str, Record] = {}

    def teach(self, questions: Sequence[Question], journal: Journal) -> None:
        episodes = (self.replies.around(self._tries(question)) for question in with_prefetch(self.policy, questions))
        right, quiet = 0, rank_and_ranks()[0] > 0
        tokens: Counter[str] = Counter()
        with tqdm(self.policy.run(episodes), total=len(questions), unit="question", disable=quiet) as progress:
            for trajectory in progress:
                journal.append(record := self._records.pop(trajectory.question.id))
                right += bool(record["turns"])
                tokens.update(record["tokens"])
                progress.set_postfix(dialogues=right, tokens=f"{tokens.total():,}", refresh=False)

    def _tries(self, question: Question) -> Episode:
        """Play until a dialogue is good. For a share of the questions, go on until a good one also looks first."""
        policy, config, sampling = self.policy, self.config, self.sampling
        drawn = random.Random(f"{sampling.seed} {question.id}").random()
        least_turns = 2 if policy.env_config.tools and drawn < config.min_look_share else 1
        tries: list[Trajectory] = []
        best: list[DialogueTurn] = []
        # A greedy teacher would only repeat itself.
        while len(best) < least_turns and len(tries) < (config.tries if sampling.temperature else 1):
            tries.append(played := (yield from play(policy, question, len(tries), sampling)))
            if played.error:
                break
            if self._verdict(played) == "good":
                best = [
                    DialogueTurn(tuple(t.frame_times_s), t.completion.text, t.observer_replies) for t in played.turns
                ]
                # A server may answer in a sentence. The student must write the letter alone, which EAGER's probes read.
                best[-1] = replace(best[-1], reply=with_answer(best[-1].reply, str(played.answer)))
        self._records[question.id] = {
            "format_version": FORMAT_VERSION,
            "id": question.id,
            "verdicts": [self._verdict(each) for each in tries],
            "tokens": sum((each.tokens for each in tries), Counter()),
            "turns": [asdict(turn) for turn in best],
            "error": tries[-1].error,
        }
        return tries[-1]

    def _verdict(self, trajectory: Trajectory) -> str:
        if trajectory.error:
            return "error"
        if not all(turn.valid for turn in trajectory.turns):
            return "malformed"
        if not trajectory.correct:
            return "wrong"
        # A server may have been given more room than the student will have. Its own count includes hidden reasoning.
        replies, cost = [turn.completion for turn in trajectory.turns], self.policy.cost
        longest = max(min(reply.reply_tokens or math.inf, cost.text_tokens(reply.text)) for reply in replies)
        return "too_long" if longest > self.policy.env_config.max_new_tokens else "good"


def _figures(records: Sequence[Record], kept: Sequence[Dialogue]) -> Record:
    return {
        "questions": len(records),
        "dialogues": len(kept),
        "yield": len(kept) / len(records),
        "look_share": sum(len(dialogue.turns) > 1 for dialogue in kept) / max(len(kept), 1),
        "dropped_for_floor": sum(bool(record["turns"]) for record in records) - len(kept),
        "errors": sum(record["error"] is not None for record in records),
        "tries": dict(Counter(verdict for record in records for verdict in record["verdicts"])),
        "tokens": dict(sum((Counter(record["tokens"]) for record in records), Counter())),
    }
