"""Sample replies in the training process: shared prefixes are prefilled once, and probes fork off the same cache."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from ..config import EngineConfig
from ..device import free_bytes, maybe_compiled, upload, varying
from ..language_model import PackedLM
from ..packing import Pack, pack
from ..renderer import Renderer
from ..sequences import Example, Tokens
from ..vision.loader import FrameLoader
from .decode_step import DecodeStep, Graphs
from .grammar import GrammarMasks
from .tokens import pick

_CPU_CACHE_BYTES = 2**31


@dataclass(kw_only=True, eq=False)
class Job:
    """One prompt to continue, to probe, or both. The sampler fills in the last three fields."""

    prompt: Tokens
    max_new_tokens: int
    temperature: float = 0.0
    seed: int = 0
    grammar: str | None = None
    probes: Sequence[Example] = ()
    reply: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    probe_logprobs: list[float] = field(default_factory=list)


class Sampler:
    def __init__(self, lm: PackedLM, frame_loader: FrameLoader, renderer: Renderer, config: EngineConfig) -> None:
        self.lm, self.frame_loader, self.config = lm, frame_loader, config
        self.stop_id = renderer.stop_id
        self.constraints = GrammarMasks(renderer, lm.head.out_features)
        self._on_gpu = lm.device.type == "cuda"
        self._graphs = Graphs(lm.device) if self._on_gpu and lm.compiled else None
        self._decode_step: DecodeStep | None = None
        self._capacity = (0, 0, 0)
        self.prefill_tokens = 16384 if self._on_gpu else 2048

    def release(self) -> None:
        """Free the cache and the graphs. Needed when the weights move, and it leaves the memory to the update."""
        self._decode_step = None

    @torch.no_grad()
    def run(self, jobs: Sequence[Job]) -> None:
        for wave in self._waves(jobs):
            self._run_wave(wave)

    def _run_wave(self, wave: list[Job]) -> None:
        writing = [job for job in wave if job.max_new_tokens]
        probes = [probe for job in wave for probe in job.probes]
        packs = pack([job.prompt for job in writing] + [p.inputs for p in probes], self.prefill_tokens, cached=True)
        paths = [path for _, path in sorted(item for each in packs for item in each.paths.items())]
        prompt_paths, probe_paths = paths[: len(writing)], paths[len(writing) :]

        room = max(job.max_new_tokens for job in wave)
        decode_step = self._reserve(packs[-1].stop + len(writing) * room, len(writing), max(map(len, paths)) + room)
        last = np.array([path[-1] for path in prompt_paths], np.int64)
        scored = [path[len(probe.prompt) - 1 :] for probe, path in zip(probes, probe_paths)]
        wanted = np.unique(np.concatenate([last, *scored]))
        outputs = self._prefill(packs, wanted, decode_step)
        with self.frame_loader.stopwatch("decode"):
            if writing:
                decode_step.start(prompt_paths, [job.prompt.next_position for job in writing], packs[-1].stop, room)
                self._write(writing, outputs[upload(wanted.searchsorted(last), outputs.device)], decode_step)
            if probes:
                self._score(wave, outputs, wanted.searchsorted(np.concatenate(scored)))

    def _prefill(self, packs: list[Pack], wanted: np.ndarray, decode_step: DecodeStep) -> torch.Tensor:
        """Fill the cache, and return the last layer's output at the wanted slots."""
        outputs = []
        for each, features in self.frame_loader.stream(packs):
            with self.frame_loader.stopwatch("prefill"):
                rows = wanted[(wanted >= each.start) & (wanted < each.stop)] - each.start
                outputs.append(self.lm.read(each, features, decode_step.cache)[upload(rows, self.lm.device)])
        return torch.cat(outputs)

    def _score(self, jobs: Sequence[Job], outputs: torch.Tensor, rows: np.ndarray) -> None:
        used, rows = np.unique(rows, return_inverse=True)
        targets = np.concatenate([probe.reply for job in jobs for probe in job.probes])
        logprobs = iter(self.lm.exact_logprobs(outputs[upload(used, outputs.device)], rows, targets).tolist())
        for job in jobs:
            job.probe_logprobs = [sum(next(logprobs) for _ in probe.reply) for probe in job.probes]

    def _write(self, jobs: Sequence[Job], outputs: torch.Tensor, decode_step: DecodeStep) -> None:
        """Decode until every reply has ended. The host looks at each token while the device computes the next step."""
        device, draw = self.lm.device, maybe_compiled(pick, self.lm.compiled)
        self.constraints.start([job.grammar for job in jobs])
        logits, rows = self.lm.logits(outputs), np.arange(len(jobs))
        live, streams, heat = dict(enumerate(jobs)), None, None
        while live:
            if streams is None or decode_step.bucket(len(live)) < len(rows):
                kept = np.flatnonzero(np.isin(rows, list(live)))
                padded = np.resize(kept, decode_step.bucket(len(kept)))
                logits, rows = logits[upload(padded, device)], rows[padded]
                streams = varying(upload(np.array([jobs[row].seed for row in rows]), device), 0)
                temperatures = np.array([jobs[row].temperature for row in rows], np.float32)
                heat = varying(upload(temperatures, device), 0) if temperatures.any() else None
                rows[len(kept) :] = decode_step.spare_row
                decode_step.select(rows)
            masks = self.constraints.allowed(rows)
            allowed = None if masks is None else varying(upload(masks, device), 0)
            tokens, logprobs = draw(varying(logits, 0), streams, decode_step.step, heat, allowed)
            fetched = [tensor.to("cpu", non_blocking=True) for tensor in (tokens, logprobs)]
            arrived = torch.cuda.current_stream().record_event() if self._on_gpu else None
            if any(len(job.reply) + 1 < job.max_new_tokens for job in live.values()):
                logits = decode_step.advance(tokens)
            if arrived is not None:
                arrived.synchronize()
            self._record(live, rows, *fetched)

    def _record(self, live: dict[int, Job], rows: np.ndarray, tokens: torch.Tensor, logprobs: torch.Tensor) -> None:
        for row, token, logprob in zip(rows.tolist(), tokens.tolist(), logprobs.tolist()):
            if job := live.get(row):
                job.reply.append(token)
                job.logprobs.append(logprob)
                if token == self.stop_id or len(job.reply) == job.max_new_tokens:
                    del live[row]
                else:
                    self.constraints.advance(row, token)

    def _reserve(self, *needed: int) -> DecodeStep:
        """A decode_step with room for these slots, rows and columns. Sizes only grow, so that they soon settle."""
        if self._decode_step is None or any(need > have for need, have in zip(needed, self._capacity)):
            self.release()
            self._capacity = tuple(
                have if need <= have else need + need // 8 + 1 for need, have in zip(needed, self._capacity)
            )
            slots, rows, width = self._capacity
            self._decode_step = DecodeStep(self.lm, self._graphs, slots=slots, rows=rows, width=width)
        return self._decode_step

    def _waves(self, jobs: Sequence[Job]) -> Iterator[list[Job]]:
        """Split jobs into batches whose cache fits in memory even if they shared nothing."""
        slots = _CPU_CACHE_BYTES // self.lm.cache_bytes_per_token
        if self._on_gpu:  # The other half is for the prefill's activations and the frames.
            free = free_bytes(self.lm.device, self.config.gpu_memory_gb) // self.lm.cache_bytes_per_token
            slots = (free + (self._capacity[0] if self._decode_step else 0)) // 2
        wave, used = [], 0
        for job in jobs:
            size = len(job.prompt) + job.max_new_tokens + 8 * bool(job.probes) + sum(len(p.reply) for p in job.probes)
            if wave and (used + size > slots or len(wave) == self.config.batch_size):
                yield wave
                wave, used = [], 0
            wave.append(job)
            used += size
        if wave:
            yield wave
