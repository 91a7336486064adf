"""Each named loss is TRL's, however the batch is split. The stage is real, and the model is a table."""

from collections import defaultdict
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import trl
from foveate.engine.sequences import Example
from foveate.env import EnvConfig
from foveate.errors import InputError
from foveate.policy import Completion, Trajectory, Turn
from foveate.rewards import RewardConfig
from foveate.rl import grpo
from foveate.rl.config import GrpoConfig
from foveate.training.metrics import Metrics
from torch.nn.utils.rnn import pad_sequence

ENV = EnvConfig(max_turns=3, max_new_tokens=9, memory="none")
BETA = 0.3
TOKENS = 400
VARIANTS = {
    "default": {},
    "GRPO": {"loss_type": "grpo", "scale_rewards": "group"},
    "Dr. GRPO": {"loss_type": "dr_grpo"},
    "DAPO": {"loss_type": "dapo", "epsilon_high": 0.28, "scale_rewards": "batch"},
    "GSPO": {"loss_type": "grpo", "importance_sampling_level": "sequence", "epsilon": 0.1, "epsilon_high": 0.15},
    "CISPO": {"loss_type": "cispo"},
    "CISPO by sequence": {"loss_type": "cispo", "epsilon_high": 0.8, "importance_sampling_level": "sequence"},
}
each_variant = pytest.mark.parametrize("settings", VARIANTS.values(), ids=VARIANTS)


class TableModel:
    """Every reply token of the batch has an id of its own, which finds its log-probability."""

    device = torch.device("cpu")

    def __init__(self, table):
        self.table = table

    def reply_states(self, pack, features, examples):
        return self.table[[token for turn in pack.indices for token in examples[turn].reply]]

    def logprobs_from(self, states, *_):
        return states, torch.zeros_like(states)

    def logprobs(self, pack, features, examples, temperature):
        return self.logprobs_from(self.reply_states(pack, features, examples))


def tables():
    """The log-probabilities when sampled, of the reference, and now. Some ratios are above 5."""
    generator = torch.Generator().manual_seed(0)
    old, reference, change = torch.randn(3, TOKENS, generator=generator)
    return old - 6, old - 6 + 0.5 * reference, (old - 6 + change).requires_grad_()


def sampled_groups(questions, max_turns):
    rng = np.random.default_rng(0)
    unused = iter(range(TOKENS))

    def turn():
        reply = [next(unused) for _ in range(rng.integers(1, 10))]
        completion = Completion(
            text="", prompt_tokens=1, reply_tokens=len(reply), example=Example(None, reply), logprobs=[0] * len(reply)
        )
        return Turn(frame_times_s=[], completion=completion, outcome="answer", valid=True, memory="")

    def episode(question, answer):
        return Trajectory(question=question, answer=answer, turns=[turn() for _ in range(1 + rng.integers(max_turns))])

    groups = [[episode(question, answer) for answer in "ABCAB"] for question in questions]
    groups[1][3].error = "this episode counts nowhere"
    return groups


def our_update(questions, groups, settings, monkeypatch, items_by_rank=((0, 1, 2, 3),), turns_per_pack=1000):
    """The loss and the gradient of the second update, and each rank's batch."""
    old, reference, now = tables()
    policy = SimpleNamespace(env_config=ENV, prefetch=lambda _: None, stopwatch=lambda _: nullcontext())
    models = SimpleNamespace(lm=TableModel(old), reference=TableModel(reference), policy=policy)
    stage = grpo.Grpo(models, questions, GrpoConfig(output_dir="", beta=BETA, **settings), RewardConfig())
    stage.sample = lambda number, items: [groups[item] for item in items]

    sent = []  # A first round finds what each rank sends to the others.
    monkeypatch.setattr(grpo, "gather", lambda own: sent.append(own) or [own])
    for items in items_by_rank:
        stage.make_batch(0, items, [])
    monkeypatch.setattr(grpo, "gather", lambda own: sent)
    batches = [stage.make_batch(0, items, []) for items in items_by_rank]

    for first_update, table in ((True, old), (False, now)):
        models.lm.table = table
        total = 0
        for batch in batches:
            turns = np.random.default_rng(1).permutation(len(batch.examples)).tolist()
            for start in range(0, len(turns), turns_per_pack):
                pack = SimpleNamespace(indices=turns[start : start + turns_per_pack])
                total += stage.loss(batch, pack, [], first_update, Metrics())
    loss = total / sum(len(example.reply) for batch in batches for example in batch.examples)
    return loss, torch.autograd.grad(loss, now)[0], batches


def trl_update(sequences, advantages, settings):
    """`sequences` are lists of token ids, and `advantages` has a number for each id."""
    old, reference, now = tables()
    args = trl.GRPOConfig(use_cpu=True, bf16=False, report_to=[], beta=BETA, use_bias_correction_kl=False, **settings)
    ids = pad_sequence([torch.tensor(sequence) for sequence in sequences], batch_first=True, padding_value=-1)
    mask = (ids >= 0).float()
    trainer = SimpleNamespace(
        **vars(args) | {"epsilon_high": args.epsilon_high or args.epsilon},
        args=args,
        epsilon_low=args.epsilon,
        model=SimpleNamespace(training=True),
        accelerator=SimpleNamespace(num_processes=1, gather=lambda x: x, reduce=lambda x, reduction: x),
        current_gradient_accumulation_steps=1,
        aux_loss_enabled=False,
        _entropy_bonus_enabled=False,
        _metrics={"train": defaultdict(list)},
        _get_per_token_logps_and_entropies=lambda *_, **__: (now[ids], torch.zeros_like(mask), None),
    )
    trainer.max_completion_length = ENV.max_turns * ENV.max_new_tokens
    inputs = {
        "prompt_ids": ids[:, :0],
        "prompt_mask": mask[:, :0],
        "completion_ids": ids,
        "completion_mask": mask,
        "advantages": advantages[ids[:, 0]],
        "old_per_token_logps": old[ids],
        "ref_per_token_logps": reference[ids],
        "num_items_in_batch": mask.sum(),
    }
    loss = trl.GRPOTrainer._compute_loss(trainer, None, inputs)
    [clip_rate] = trainer._metrics["train"]["clip_ratio/region_mean"] or trainer._metrics["train"]["cispo_clip_ratio"]
    assert 0 < clip_rate < 1
    return loss, torch.autograd.grad(loss, now)[0]


def advantages_by_token(batch):
    advantages = torch.zeros(TOKENS)
    for example, advantage in zip(batch.examples, batch.advantages):
        advantages[example.reply] = advantage
    return advantages


def assert_same_update(found, expected):
    assert expected[1].abs().max() > 1e-3
    torch.testing.assert_close(found[:2], expected[:2], atol=1e-7, rtol=1e-5)


@each_variant
def test_the_loss_and_its_gradient_are_trls(questions, monkeypatch, settings):
    """TRL's completion is an episode, with its turns end to end. A ratio by sequence is that only with one turn."""
    groups = sampled_groups(questions, max_turns=1 if "importance_sampling_level" in settings else 3)
    *ours, [batch] = our_update(questions, groups, settings, monkeypatch)
    episodes = [
        [token for turn in trajectory.turns for token in turn.completion.example.reply]
        for group in groups
        for trajectory in group
        if not trajectory.error
    ]
    assert_same_update(ours, trl_update(episodes, advantages_by_token(batch), settings))


def test_each_turn_of_an_episode_has_its_own_sequence_ratio(questions, monkeypatch):
    settings = VARIANTS["GSPO"] | {"loss_type": "dapo"}
    *ours, [batch] = our_update(questions, sampled_groups(questions, max_turns=3), settings, monkeypatch)
    turns = [example.reply for example in batch.examples]
    assert_same_update(ours, trl_update(turns, advantages_by_token(batch), settings))


@each_variant
@pytest.mark.parametrize("turns_per_pack", [1, 7])
def test_micro_batches_and_ranks_change_nothing(questions, monkeypatch, settings, turns_per_pack):
    groups = sampled_groups(questions, max_turns=3)
    whole = our_update(questions, groups, settings, monkeypatch)
    split = our_update(questions, groups, settings, monkeypatch, ((0, 2, 3), (1,), ()), turns_per_pack)
    assert_same_update(split, whole)


@pytest.mark.parametrize("key", ["loss_type", "advantage_func"])
def test_an_unknown_name_is_refused_with_the_known_ones(key):
    with pytest.raises(InputError, match=rf"{key} names 'gspo', which is not among (dapo, grpo|group_mean).*--plugins"):
        GrpoConfig(output_dir="", **{key: "gspo"})
