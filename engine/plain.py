"""Plain transformers, one sequence at a time: the oracle for `foveate check` and the tests.

It shares no code with the fast path. Ids, pixels and positions all come from the model's own processor.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ..env import Frame, Observation
from .models.families import Family


def chat_messages(observation: Observation, pixels: Callable[[Frame], Any] = Frame.pixels) -> list[dict[str, Any]]:
    content = [
        {"type": "text", "text": part} if isinstance(part, str) else {"type": "image", "image": pixels(part)}
        for part in observation.parts
    ]
    return [
        {"role": "system", "content": [{"type": "text", "text": observation.instructions}]},
        {"role": "user", "content": content},
    ]


def processor_inputs(family: Family, conversations: list[list[dict[str, Any]]]) -> Any:
    texts = family.processor.apply_chat_template(conversations, add_generation_prompt=True)
    images = [[part["image"] for part in messages[-1]["content"] if "image" in part] for messages in conversations]
    return family.processor(
        text=texts,
        images=images if any(images) else None,
        return_tensors="pt",
        padding=True,
        padding_side="left",
        add_special_tokens=False,
        **family.image_kwargs,
    )


def plain_logprobs(
    network: Any, inputs: Any, reply: Sequence[int], banned_ids: np.ndarray, temperature: float = 1.0
) -> torch.Tensor:
    """The log-probability of each token of `reply` after the processor's `inputs`."""
    inputs = {name: tensor.to(network.device) for name, tensor in inputs.items()}
    targets = torch.tensor([reply], device=network.device)
    more = {"input_ids": targets, "attention_mask": torch.ones_like(targets), "mm_token_type_ids": targets * 0}
    inputs |= {name: torch.cat([inputs[name], more[name][:, :-1]], 1) for name in more if name in inputs}
    logits = network(**inputs, use_cache=False, logits_to_keep=len(reply)).logits[0].float() / temperature
    logits = logits.index_fill(1, torch.as_tensor(banned_ids, device=network.device), -torch.inf)
    return logits.log_softmax(-1).gather(1, targets.T)[:, 0]
