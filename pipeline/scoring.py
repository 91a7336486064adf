"""The last phase of `foveate train`: the trained policy's score, beside those that give it a meaning."""

import gc
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ..env import EnvConfig, Question
from ..env.config import shared_by_agents
from ..errors import InputError
from ..evaluation import evaluate, is_finished, require_resumable, write_report
from ..evaluation.text import markdown_table
from ..policy import ModelConfig, SamplingConfig, load_policy
from ..process import rank_and_ranks
from ..rl.config import GrpoConfig
from ..storage.folder import saved_identity
from ..storage.identity import input_hashes, settings_of
from ..storage.records import FORMAT_VERSION, Record, read_record, write_record
from ..tasks import DataConfig
from ..tasks.splits import with_swapped_videos

_ROWS = {
    "trained": "the trained policy",
    "sft": "after SFT alone",
    "swapped": "trained, with the videos swapped",
    "untrained": "the untrained model as this agent",
    "uniform": "untrained, on 8 uniform frames",
    "blind": "untrained, with no frames",
}


@dataclass(frozen=True)
class Scoring:
    folder: Path
    untrained: ModelConfig
    data: DataConfig
    env: EnvConfig
    sampling: SamplingConfig
    questions: Sequence[Question]
    left_out: int
    """The questions of `eval_data` that were skipped for want of their videos."""
    trained_on: Sequence[Question]

    @classmethod
    def prepare(
        cls,
        folder: Path,
        untrained: ModelConfig,
        data: DataConfig,
        env: EnvConfig,
        grpo: GrpoConfig,
        trained_on: Sequence[Question],
    ) -> "Scoring":
        """Read `eval_data`, and refuse it before any training if it could not be scored."""
        if not grpo.eval_data:
            raise InputError("foveate train needs --eval_data, the questions on which the result is scored")
        test_data = data.held_out(grpo.eval_data)
        questions = test_data.load_labelled()
        _, left_out = test_data.load_and_count()
        scored = saved_identity(folder / "eval" / "trained")
        if scored and scored["questions_hash"] != input_hashes(settings_of(test_data), questions)["questions_hash"]:
            raise InputError(f"{folder / 'eval'} holds scores on other questions; delete it to score {grpo.eval_data}")
        sampling = SamplingConfig(constrain=grpo.constrain, seed=grpo.seed)
        return cls(folder, untrained, test_data, env, sampling, questions, left_out, trained_on)

    def run(self, with_sft: bool) -> Record:
        """Write `results.json` and `report.html`, and return the results."""
        from ..training.ranks import on_first_rank

        trained = replace(self.untrained, model=str(self.folder / "grpo"))
        sees_frames = replace(self.untrained, observer_base_url=None)
        questions = self.questions
        shared = {each.video_path for each in questions} & {each.video_path for each in self.trained_on}
        results: Record = {"format_version": FORMAT_VERSION, "videos_also_in_data": len(shared)}
        results["trained"] = self._score("trained", trained, self.env, questions)
        if with_sft:
            after_sft = replace(self.untrained, model=str(self.folder / "sft"))
            results["sft"] = self._score("sft", after_sft, self.env, questions)
        results["swapped"] = self._score("swapped", trained, self.env, with_swapped_videos(questions, self.trained_on))
        (self.folder / "eval/swapped/repeat.yaml").unlink(missing_ok=True)  # It would repeat the run without the swap.
        results["uniform"] = self._score("uniform", sees_frames, self._baseline("uniform"), questions)
        results["blind"] = self._score("blind", sees_frames, self._baseline("blind"), questions)
        results["untrained"] = self._score("untrained", self.untrained, self.env, questions)
        on_first_rank(lambda: write_record(self.folder / "results.json", results))
        on_first_rank(lambda: write_report(self.folder))
        return results

    def _baseline(self, agent: str) -> EnvConfig:
        """It has the agent's frame size and prompts, and none of its observer or its budgets."""
        own = {"agent": agent, "observer": None, "cite": False, "max_frames": None, "plain_prompt": True}
        own["max_tokens"] = max(self.env.max_tokens, EnvConfig.max_tokens)
        return EnvConfig(**shared_by_agents(asdict(self.env)) | own)

    def _score(self, name: str, model: ModelConfig, env: EnvConfig, questions: Sequence[Question]) -> Record:
        from ..training.ranks import run_on_all_ranks

        folder = self.folder / "eval" / name
        configs = (model, self.data, env, self.sampling)

        def score_own_share() -> None:
            if not is_finished(str(folder), questions, *configs):
                require_resumable(str(folder), questions, *configs)
                evaluate(
                    load_policy(model, env), questions, folder, self.sampling, data=self.data, left_out=self.left_out
                )
                gc.collect()  # The next model needs this one's memory.

        rank, _ = rank_and_ranks()
        if rank == 0:
            print(f"Scoring {_ROWS[name]}", flush=True)
        run_on_all_ranks(score_own_share)
        return read_record(folder / "results.json")


def results_table(results: Record) -> str:
    rows = [["", "accuracy", "95% interval", "frames", "errors"]]
    for name, title in _ROWS.items():
        if name in results:
            scores = results[name]
            low, high = scores["accuracy_interval"]
            interval = f"{100 * low:.1f} to {100 * high:.1f}"
            rows.append(
                [title, f"{scores['accuracy']:.1%}", interval, f"{scores['frames']:.1f}", str(scores["errors"])]
            )
    table = markdown_table(rows)
    if results["videos_also_in_data"]:
        table += (
            f"\n\n{results['videos_also_in_data']} of the scored videos are in data too, which may flatter training."
        )
    return table
