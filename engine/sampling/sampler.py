"""Sample replies in the training process: shared prefixes are prefilled once, and probes fork off the same cache."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ...env import Frame, VideoError
from ..config import EngineConfig
from ..device import free_bytes, maybe_compiled, upload, varying
from ..language_model import PackedLM
from ..packing import Pack, pack, tree_size
from ..renderer import Renderer
from ..sequences import Example, first_error
from ..vision.loader import FrameLoader
from .decode_step import Capacity, DecodeStep, Graphs
from .grammar import GrammarMasks
from .jobs import Job, Sample
from .tokens import pick

GPU_PREFILL_TOKENS = 16384
_CPU_PREFILL_TOKENS = 2048
_CPU_CACHE_BYTES = 2**31

Errors = dict[Frame, VideoError]


@dataclass(frozen=True)
class _Batch:
    """The rows that are being decoded. Some have ended, or only pad the batch."""

    rows: np.ndarray
    seeds: torch.Tensor
    temperatures: torch.Tensor | None
    """None if every row is greedy."""


class Sampler:
    def __init__(self, lm: PackedLM, frame_loader: FrameLoader, renderer: Renderer, config: EngineConfig) -> None:
        self.lm = lm
        self.frame_loader = frame_loader
        self.config = config
        self.stop_id = renderer.stop_id
        self.constraints = GrammarMasks(renderer, len(lm.bias))
        self._on_gpu = lm.device.type == "cuda"
        self.prefill_tokens = GPU_PREFILL_TOKENS if self._on_gpu else _CPU_PREFILL_TOKENS
        self._graphs = Graphs(lm.device) if self._on_gpu and lm.compiled else None
        self._decode_step: DecodeStep | None = None
        self._capacity = Capacity(slots=0, rows=0, width=0)

    def release(self) -> None:
        """Free the cache and the graphs. Needed when the weights move, and it leaves the memory to the update."""
        self._decode_step = None

    @torch.no_grad()
    def run(self, jobs: Sequence[Job]) -> list[Sample | VideoError]:
        """Each job's sample, or the error of a frame that it shows and that cannot be read."""
        results: dict[Job, Sample | VideoError] = {}
        for wave in self._waves(jobs):
            # A wave that meets unreadable frames starts again without the jobs that show them.
            while wave:
                results |= self._run_wave(wave)
                wave = [job for job in wave if job not in results]
        return [results[job] for job in jobs]

    def _run_wave(self, wave: list[Job]) -> dict[Job, Sample] | dict[Job, VideoError]:
        """Every job's sample; or, if some frames cannot be read, only the errors of the jobs that show them."""
        writing = [job for job in wave if job.max_new_tokens]
        probes = [probe for job in wave for probe in job.probes]
        sequences = [job.prompt for job in writing] + [probe.inputs for probe in probes]
        packs = pack(sequences, self.prefill_tokens, cached=True)
        paths = _paths_in_order(packs)
        prompt_paths = paths[: len(writing)]
        probe_paths = paths[len(writing) :]

        prefilled = packs[-1].stop
        room = max(job.max_new_tokens for job in wave)
        longest = max(map(len, paths))
        needed = Capacity(slots=prefilled + len(writing) * room, rows=len(writing), width=longest + room)
        decode_step = self._reserve(needed)

        # The output at a prompt's last slot predicts the first token of its reply.
        last_slots = np.array([path[-1] for path in prompt_paths], np.int64)
        probe_slots = [probe.predicting_slots(path) for probe, path in zip(probes, probe_paths)]
        wanted_slots = np.unique(np.concatenate([last_slots, *probe_slots]))
        outputs = self._prefill(packs, wanted_slots, decode_step)
        if not isinstance(outputs, torch.Tensor):
            return _failed_jobs(wave, errors=outputs)

        samples = {job: Sample() for job in wave}
        with self.frame_loader.stopwatch("decode"):
            if writing:
                decode_step.start(prompt_paths, [job.prompt.next_position for job in writing], prefilled, room)
                last_outputs = outputs[upload(wanted_slots.searchsorted(last_slots), self.lm.device)]
                samples |= self._decode(writing, self.lm.logits(last_outputs), decode_step)
            if probes:
                scores = iter(self._score(probes, outputs, wanted_slots.searchsorted(np.concatenate(probe_slots))))
                for job in wave:
                    samples[job].probe_logprobs = [next(scores) for _ in job.probes]
        return samples

    def _prefill(self, packs: list[Pack], wanted_slots: np.ndarray, decode_step: DecodeStep) -> torch.Tensor | Errors:
        """Fill the cache, and return the last layer's output at the wanted slots, or else every unreadable frame."""
        outputs = []
        errors: Errors = {}
        for each, loaded in self.frame_loader.load(packs):
            errors |= loaded.errors
            if errors:
                continue
            with self.frame_loader.stopwatch("prefill"):
                inside = (wanted_slots >= each.start) & (wanted_slots < each.stop)
                rows = wanted_slots[inside] - each.start
                outputs.append(self.lm.read(each, loaded.of(each), rows, decode_step.cache))
        return errors or torch.cat(outputs)

    def _score(self, probes: Sequence[Example], outputs: torch.Tensor, rows: np.ndarray) -> list[float]:
        """Each probe's log-probability. `rows` holds the row of `outputs` that predicts each of the probes' tokens."""
        distinct_rows, rows_among_distinct = np.unique(rows, return_inverse=True)
        distinct_outputs = outputs[upload(distinct_rows, self.lm.device)]
        targets = np.concatenate([probe.reply for probe in probes])
        logprobs = iter(self.lm.exact_logprobs(distinct_outputs, rows_among_distinct, targets).tolist())
        return [sum(next(logprobs) for _ in probe.reply) for probe in probes]

    def _decode(self, jobs: Sequence[Job], logits: torch.Tensor, decode_step: DecodeStep) -> dict[Job, Sample]:
        """Decode until every reply has ended. The host looks at each token while the device computes the next step."""
        draw = maybe_compiled(pick, self.lm.compiled)
        self.constraints.start([job.grammar for job in jobs])
        samples = [Sample() for _ in jobs]
        live = set(range(len(jobs)))
        batch, logits = self._select(jobs, live, np.arange(len(jobs)), logits, decode_step)
        while live:
            if decode_step.bucket(len(live)) < len(batch.rows):
                batch, logits = self._select(jobs, live, batch.rows, logits, decode_step)
            masks = self.constraints.allowed(batch.rows)
            allowed = None if masks is None else varying(upload(masks, self.lm.device), 0)
            tokens, logprobs = draw(varying(logits, 0), batch.seeds, decode_step.step, batch.temperatures, allowed)
            host_tokens = tokens.to("cpu", non_blocking=True)
            host_logprobs = logprobs.to("cpu", non_blocking=True)
            arrived = torch.cuda.current_stream().record_event() if self._on_gpu else None
            if any(len(samples[row].reply) + 1 < jobs[row].max_new_tokens for row in live):
                logits = decode_step.advance(tokens)

            if masks is not None:  # The next step is queued, so the device does not wait while masks are kept.
                for row, mask in zip(batch.rows.tolist(), masks):
                    if row in live and jobs[row].grammar:
                        samples[row].allowed.append(self.constraints.intern(mask))
            if arrived is not None:
                arrived.synchronize()
            for row, token, logprob in zip(batch.rows.tolist(), host_tokens.tolist(), host_logprobs.tolist()):
                if row in live:
                    has_ended = self._append(jobs[row], samples[row], row, token, logprob)
                    if has_ended:
                        live.remove(row)
        return dict(zip(jobs, samples))

    def _select(
        self, jobs: Sequence[Job], live: set[int], rows: np.ndarray, logits: torch.Tensor, decode_step: DecodeStep
    ) -> tuple[_Batch, torch.Tensor]:
        """Keep the live ones of these rows and of their logits, padded to a batch size that the decode step runs."""
        device = self.lm.device
        kept = np.flatnonzero(np.isin(rows, list(live)))
        padded = np.resize(kept, decode_step.bucket(len(kept)))
        rows = rows[padded]
        seeds = np.array([jobs[row].seed for row in rows])
        temperatures = np.array([jobs[row].temperature for row in rows], np.float32)
        rows[len(kept) :] = decode_step.spare_row
        decode_step.select(rows)
        batch = _Batch(
            rows=rows,
            seeds=varying(upload(seeds, device), 0),
            temperatures=varying(upload(temperatures, device), 0) if temperatures.any() else None,
        )
        return batch, logits[upload(padded, device)]

    def _append(self, job: Job, sample: Sample, row: int, token: int, logprob: float) -> bool:
        """Add a token to a reply, and return whether the reply has ended."""
        sample.reply.append(token)
        sample.logprobs.append(logprob)
        if token == self.stop_id or len(sample.reply) == job.max_new_tokens:
            return True
        self.constraints.advance(row, token)
        return False

    def _reserve(self, needed: Capacity) -> DecodeStep:
        """A decode step of at least this capacity. Sizes only grow, so that they soon settle."""
        capacity = self._capacity.grown_to(needed)
        if self._decode_step is None or capacity != self._capacity:
            self.release()
            self._capacity = capacity
            self._decode_step = DecodeStep(self.lm, self._graphs, capacity)
        return self._decode_step

    def _waves(self, jobs: Sequence[Job]) -> Iterator[list[Job]]:
        """Split jobs into batches whose cache fits in memory even if no two jobs share a token."""
        slots = self._cache_slots()
        wave: list[Job] = []
        prefilled = 0
        room = 0
        for job in jobs:
            size = tree_size(job.prompts) + sum(len(probe.reply) for probe in job.probes)
            # Every row of a wave has room for the longest reply.
            needed = prefilled + size + (len(wave) + 1) * max(room, job.max_new_tokens)
            if wave and (needed > slots or len(wave) == self.config.batch_size):
                yield wave
                wave = []
                prefilled = 0
                room = 0
            wave.append(job)
            prefilled += size
            room = max(room, job.max_new_tokens)
        if wave:
            yield wave

    def _cache_slots(self) -> int:
        """How many tokens the cache may hold."""
        if not self._on_gpu:
            return _CPU_CACHE_BYTES // self.lm.cache_bytes_per_token
        slots = free_bytes(self.lm.device, self.config.gpu_memory_gb) // self.lm.cache_bytes_per_token
        if self._decode_step is not None:
            slots += self._capacity.slots
        return slots // 2  # The other half is for the prefill's activations and the frames.


def _paths_in_order(packs: Sequence[Pack]) -> list[np.ndarray]:
    paths = {index: path for each in packs for index, path in each.paths.items()}
    return [paths[index] for index in range(len(paths))]


def _failed_jobs(jobs: Sequence[Job], errors: Errors) -> dict[Job, VideoError]:
    found = {job: first_error(job.prompts, errors) for job in jobs}
    return {job: error for job, error in found.items() if error is not None}
