"""A transformers model as a policy."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from ..engine.device import Stopwatch
from ..engine.language_model import PackedLM
from ..engine.models.families import family_of
from ..engine.out_of_memory import memory_advice
from ..engine.renderer import Renderer
from ..engine.sampling.jobs import Job, Sample
from ..engine.sampling.sampler import Sampler
from ..engine.sequences import Example
from ..engine.vision.loader import FrameLoader
from ..engine.vision.tower import VisionTower
from ..env import EnvConfig, Question, VideoError
from ..video.reader import open_video
from .base import BasePolicy
from .config import ModelConfig
from .trajectory import Completion, Request

_HEAD_START = 48
"""Frames that are decoded while the prompts are rendered."""


class LocalPolicy(BasePolicy):
    """Batches whatever its episodes have pending. It takes over `network`, whose attention it replaces."""

    def __init__(self, network: Any, processor: Any, config: ModelConfig, env_config: EnvConfig) -> None:
        super().__init__(config, env_config, width=config.batch_size)
        self.family = family_of(network.config.to_dict())(processor, env_config.max_pixels)
        self.renderer = Renderer(self.family, env_config.think_token)
        compiled = network.device.type == "cuda" if config.compile is None else config.compile
        self.stopwatch = Stopwatch(network.device)
        self.lm = PackedLM(network, self.family, self.renderer.banned_ids(network.lm_head.out_features), compiled)
        self.frame_loader = FrameLoader(VisionTower(network, self.family, compiled), self.stopwatch)
        self.sampler = Sampler(self.lm, self.frame_loader, self.renderer, config)

    @property
    def cost(self) -> Renderer:
        return self.renderer

    def prefetch(self, questions: Sequence[Question]) -> None:
        for path in dict.fromkeys(question.video_path for question in questions):
            # An unreadable file is reported by the episode that opens it.
            self.frame_loader.pool.submit(lambda path=path: open_video(path, self.env_config.decoder).size)

    def release(self) -> None:
        super().release()
        self.sampler.release()

    def complete(self, requests: Sequence[Request]) -> list[Completion | VideoError]:
        frames = (frame for request in requests for frame in request.observation.frames)
        self.frame_loader.prefetch(islice(frames, _HEAD_START))
        jobs = [self._job(request) for request in requests]
        with memory_advice("sampling", "batch_size, max_new_tokens, max_pixels or frames_per_turn"):
            results = self.sampler.run(jobs)
        return [
            result if isinstance(result, VideoError) else self._completion(job, result)
            for job, result in zip(jobs, results)
        ]

    def _job(self, request: Request) -> Job:
        observation = request.observation
        prompt = self.renderer.prompt(observation)
        return Job(
            prompt=prompt,
            max_new_tokens=request.max_new_tokens,
            temperature=request.sampling.temperature,
            seed=request.seed,
            grammar=observation.grammar if request.sampling.constrain else None,
            probes=self.renderer.probes(observation, request.probes),
        )

    def _completion(self, job: Job, sample: Sample) -> Completion:
        return Completion(
            text=self.renderer.decode(sample.reply),
            prompt_tokens=len(job.prompt),
            reply_tokens=len(sample.reply),
            option_logprobs=sample.probe_logprobs or None,
            example=Example(job.prompt, sample.reply, sample.allowed or None),
            logprobs=sample.logprobs,
        )
