"""The tokens on which SFT trains."""

from ..engine.renderer import Renderer
from ..engine.sequences import Example
from .dialogues import Replay


def dialogue_examples(played: Replay, renderer: Renderer, probe_loss: bool) -> list[Example]:
    """Loss falls on the replies alone, and with `probe_loss` on the answer at each of EAGER's probes."""
    examples = [Example(renderer.prompt(observation), renderer.reply(reply)) for observation, reply in played.lessons]
    if probe_loss:
        probed = [observation for observation, _ in played.lessons]
        if played.remembered:
            probed.append(played.remembered)
        examples += [renderer.probes(form, [played.answer])[0] for each in probed for form in each.probed_forms]
    return examples
