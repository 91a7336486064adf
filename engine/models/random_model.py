"""Qwen2.5-VL's architecture with random weights and a tokenizer made on the spot, for the demo and the benchmarks."""

from collections.abc import Iterable
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import (
    AutoModelForImageTextToText,
    PreTrainedTokenizerFast,
    Qwen2_5_VLConfig,
    Qwen2_5_VLProcessor,
    Qwen2VLImageProcessor,
    Qwen2VLVideoProcessor,
)
from trl.chat_template_utils import qwen2_5_vl_chat_template

_PAD = "<|endoftext|>"
_STOP = "<|im_end|>"
_SPECIAL = [_PAD, "<|im_start|>", _STOP, "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]


def piece_processor(pattern: str, texts: Iterable[str]) -> Any:
    """A processor whose tokens are the pieces into which `pattern` cuts `texts`. Other text is spelled in bytes."""
    splitter = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(pattern), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
    )
    pieces = sorted({piece for text in texts for piece, _ in splitter.pre_tokenize_str(text)})
    words = dict.fromkeys([*_SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet()), *pieces])
    core = Tokenizer(models.BPE({word: i for i, word in enumerate(words)}, [], ignore_merges=True))
    core.pre_tokenizer = splitter
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(_SPECIAL)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, eos_token=_STOP, pad_token=_PAD)
    return Qwen2_5_VLProcessor(
        Qwen2VLImageProcessor(), tokenizer, Qwen2VLVideoProcessor(), chat_template=qwen2_5_vl_chat_template
    )


def random_qwen(
    tokenizer: Any, text: dict[str, Any], vision: dict[str, Any], *, tied: bool, dtype: torch.dtype = torch.float32
) -> Any:
    """`text` and `vision` hold the sizes, under the names of transformers' configs."""
    token_id = tokenizer.convert_tokens_to_ids
    head_dim = text["hidden_size"] // text["num_attention_heads"]
    eighth = head_dim // 2 // 8  # Time, height and width share the rotary frequencies as 2:3:3.
    rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [2 * eighth, 3 * eighth, 3 * eighth]}
    defaults = {"vocab_size": len(tokenizer), "rope_parameters": rope, "pad_token_id": None}
    config = Qwen2_5_VLConfig(
        text_config=defaults | {"bos_token_id": token_id(_PAD), "eos_token_id": token_id(_STOP)} | text,
        vision_config=vision | {"out_hidden_size": text["hidden_size"]},
        tie_word_embeddings=tied,
        image_token_id=token_id("<|image_pad|>"),
        video_token_id=token_id("<|video_pad|>"),
        vision_start_token_id=token_id("<|vision_start|>"),
        vision_end_token_id=token_id("<|vision_end|>"),
    )
    return AutoModelForImageTextToText.from_config(config, dtype=dtype).eval()
