"""`foveate train`: the whole job in one command."""

from collections.abc import Sequence

from ..env import EnvConfig
from ..pipeline.config import PipelineConfig, default_recipe
from ..pipeline.run import Pipeline
from ..pipeline.scoring import results_table
from ..policy import ModelConfig
from ..process import rank_and_ranks
from ..rewards import RewardConfig
from ..rl.config import GrpoConfig
from ..tasks import DataConfig
from .arguments import parse

CLASSES = [ModelConfig, DataConfig, PipelineConfig, GrpoConfig, RewardConfig, EnvConfig]


def main(argv: Sequence[str]) -> None:
    pipeline = Pipeline(*parse("foveate train", CLASSES, argv, defaults=default_recipe))
    results = pipeline.run()
    rank, _ = rank_and_ranks()
    if rank == 0:
        print(f"\n{results_table(results)}\n")
        print(f"The trained policy is in {pipeline.folder}, beside its results.json and report.html.")
