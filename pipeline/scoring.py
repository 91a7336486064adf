"""The last phase of `foveate train`: the trained policy's score, beside those that give it a meaning."""

import gc
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ..env import EnvConfig, Question
from ..env.config import shared_by_agents
from ..evaluation import evaluate, is_finished, require_resumable, write_report
from ..evaluation.text import markdown_table
from ..policy import ModelConfig, SamplingConfig, load_policy
from ..process import rank_and_ranks
from ..rl.config import GrpoConfig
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
    grpo: GrpoConfig

    def run(self, questions: Sequence[Question], spare: Sequence[Question], with_sft: bool) -> Record:
        """Write `results.json` and `report.html`. `spare` lends a video for the swap, if need be."""
        from ..training.ranks import on_first_rank

        trained = replace(self.untrained, model=str(self.folder / "grpo"))
        sees_frames = replace(self.untrained, observer_base_url=None)
        results: Record = {"format_version": FORMAT_VERSION}
        results["trained"] = self._score("trained", trained, self.env, questions)
        if with_sft:
            after_sft = replace(self.untrained, model=str(self.folder / "sft"))
            results["sft"] = self._score("sft", after_sft, self.env, questions)
        results["swapped"] = self._score("swapped", trained, self.env, with_swapped_videos(questions, spare))
        results["uniform"] = self._score("uniform", sees_frames, self._baseline("uniform"), questions)
        results["blind"] = self._score("blind", sees_frames, self._baseline("blind"), questions)
        results["untrained"] = self._score("untrained", self.untrained, self.env, questions)
        on_first_rank(lambda: write_record(self.folder / "results.json", results))
        on_first_rank(lambda: write_report(self.folder))
        return results

    def _baseline(self, agent: str) -> EnvConfig:
        """It has the agent's frame size and prompts, and none of its observer or its budgets."""
        own = {"agent": agent, "observer": None, "cite": False, "max_frames": None}
        own["max_tokens"] = max(self.env.max_tokens, EnvConfig.max_tokens)
        return EnvConfig(**shared_by_agents(asdict(self.env)) | own)

    def _score(self, name: str, model: ModelConfig, env: EnvConfig, questions: Sequence[Question]) -> Record:
        from ..training.ranks import run_on_all_ranks

        folder = self.folder / "eval" / name
        sampling = SamplingConfig(constrain=self.grpo.constrain, seed=self.grpo.seed)
        configs = (model, self.data, env, sampling)

        def score_own_share() -> None:
            if not is_finished(str(folder), questions, *configs):
                require_resumable(str(folder), questions, *configs)
                evaluate(load_policy(model, env), questions, folder, sampling, data=self.data)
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
    return markdown_table(rows)
