"""What each rank runs in the tests of several ranks: many commands, for the price of one start.

`launched.py FILE` takes a JSON list of commands. In GRPO, question "short" takes one turn and "long" four, as does
any whose id begins with that word.
"""

import json
import os
import sys
import weakref
from dataclasses import replace
from pathlib import Path
from unittest import mock

import torch
from foveate.env.protocol import answer_reply, select_reply
from foveate.policy.local import LocalPolicy
from foveate.scripts.cli import main
from foveate.training import loop
from foveate.training.ranks import rank, rank_count

TURNS = {"short": 1, "long": 4}


def scripted_reply(question_id, episode, turn):
    if turn + 1 >= TURNS[question_id.split()[0]]:
        return answer_reply("ABC"[episode % 3], "so")
    return select_reply([(0, 1, 2, 4, 5, 6, 7, 8, 9)[3 * (episode % 3) + turn]], "P: a O: b H: c U: d R: e", "hm")


def scripted(policy, requests, complete=LocalPolicy.complete):
    """The tokens are sampled, and trained on; the environment is told something else."""
    return [
        replace(completion, text=scripted_reply(request.question_id, request.episode, request.turn))
        for request, completion in zip(requests, complete(policy, requests))
    ]


def run_commands(commands):
    """In a run named "poisoned", the second step's gradient is NaN, on the last rank alone."""
    weights = []

    def watched(training, batch, *arguments, accumulate=loop.accumulate_gradients):
        lm = training.models.lm
        tower = lm.network.get_submodule(lm.family.vision_tower[0])
        assert lm.body.rotary_emb.inv_freq.dtype == torch.float32 and all(w.numel() for w in tower.parameters())
        weights.extend(map(weakref.ref, lm.network.parameters()))
        second_step = len(training.log.history) == 1
        if training.config.run_name == "poisoned" and second_step and rank() == rank_count() - 1:
            loss = training.stage.loss
            with mock.patch.object(training.stage, "loss", lambda *inputs: loss(*inputs) * torch.nan):
                return accumulate(training, batch, *arguments)
        return accumulate(training, batch, *arguments)

    with mock.patch.object(LocalPolicy, "complete", scripted), mock.patch.object(loop, "accumulate_gradients", watched):
        for command in commands:
            main(command)
            assert weights and not any(weight() is not None for weight in weights), "a stage kept its weights"
            weights.clear()


if __name__ == "__main__":
    run_commands(json.loads(Path(sys.argv[1]).read_text()))
    assert torch.distributed.get_world_size() == int(os.environ["WORLD_SIZE"]) > 1
