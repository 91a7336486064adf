"""What each rank runs in the tests of several ranks: many commands, for the price of one start.

`launched.py FILE` takes a JSON list of commands. In GRPO, question "short" takes one turn and "long" four.
"""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import torch
from foveate.env.protocol import answer_reply, select_reply
from foveate.policy.local import LocalPolicy
from foveate.scripts.cli import main
from foveate.training.trainer import PackedTrainer

TURNS = {"short": 1, "long": 4}


def scripted_reply(question_id, episode, turn):
    if turn + 1 >= TURNS[question_id]:
        return answer_reply("ABC"[episode % 3], "so")
    return select_reply([(0, 1, 2, 4, 5, 6, 7, 8, 9)[3 * (episode % 3) + turn]], "P: a O: b H: c U: d R: e", "hm")


def scripted(policy, requests, complete=LocalPolicy.complete):
    """The tokens are sampled, and trained on; the environment is told something else."""
    return [
        replace(completion, text=scripted_reply(request.question_id, request.episode, request.turn))
        for request, completion in zip(requests, complete(policy, requests))
    ]


def watched(trainer, packs, examples, loss_sum, backward=PackedTrainer.backward):
    """In a run named "poisoned", the second step's gradient is NaN, on the last rank alone."""
    lm, last = trainer.models.lm, trainer.args.process_index == trainer.args.world_size - 1
    tower = lm.network.get_submodule(lm.family.vision_tower[0])
    assert lm.body.rotary_emb.inv_freq.dtype == torch.float32 and all(w.numel() for w in tower.parameters())
    bad = trainer.config.run_name == "poisoned" and trainer.state.global_step == 1 and last
    return backward(trainer, packs, examples, lambda *inputs: loss_sum(*inputs) * (torch.nan if bad else 1))


def run_commands(commands):
    with mock.patch.object(LocalPolicy, "complete", scripted), mock.patch.object(PackedTrainer, "backward", watched):
        for command in commands:
            main(command)


if __name__ == "__main__":
    run_commands(json.loads(Path(sys.argv[1]).read_text()))
    assert torch.distributed.get_world_size() == int(os.environ["WORLD_SIZE"]) > 1
