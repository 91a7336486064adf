"""All that differs between model families: how frames become tokens, and where those tokens sit."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

from ..env import InputError
from .qwen_vision import encode_qwen_frames

Grid = tuple[int, int]
"""Rows and columns of a frame's tokens."""


class Family(ABC):
    language_model: str
    """The decoder's path inside the transformers model."""
    vision_tower: tuple[str, ...]
    """The paths of the modules that turn pixels into embeddings."""
    position_axes = 1

    def __init__(self, processor: Any, max_pixels: int) -> None:
        self.processor, self.max_pixels = processor, max_pixels

    @property
    @abstractmethod
    def image_kwargs(self) -> dict[str, Any]:
        """Our settings for the model's own image processor."""

    @property
    @abstractmethod
    def frame_markup(self) -> tuple[str, str]:
        """The special tokens before and after a frame's placeholders."""

    @abstractmethod
    def grid(self, size: tuple[int, int]) -> Grid:
        """The tokens of a frame of this width and height."""

    @abstractmethod
    def encode(self, network: Any, pixels: list[torch.Tensor], grids: list[Grid], compiled: bool) -> torch.Tensor:
        """The embeddings of the frames' tokens, end to end: [tokens, hidden]."""

    def frame_positions(self, grid: Grid) -> np.ndarray:
        """Positions of a frame's tokens, relative to its first: [position_axes, tokens]."""
        return np.arange(grid[0] * grid[1])[None]

    def preprocess(self, image: np.ndarray) -> torch.Tensor:
        channels_first = torch.from_numpy(image).permute(2, 0, 1)
        return self.processor.image_processor(
            [channels_first], input_data_format="channels_first", return_tensors="pt", **self.image_kwargs
        )["pixel_values"]


class Qwen25VL(Family):
    language_model = "model.language_model"
    vision_tower = ("model.visual",)
    position_axes = 3

    @property
    def image_kwargs(self) -> dict[str, Any]:
        least = min(self.processor.image_processor.size["shortest_edge"], self.max_pixels)
        return {"size": {"shortest_edge": least, "longest_edge": self.max_pixels}}

    @property
    def frame_markup(self) -> tuple[str, str]:
        return "<|vision_start|>", "<|vision_end|>"

    def grid(self, size: tuple[int, int]) -> Grid:
        side = self.processor.image_processor.patch_size * self.processor.image_processor.merge_size
        height, width = smart_resize(size[1], size[0], side, *self.image_kwargs["size"].values())
        return height // side, width // side

    def frame_positions(self, grid: Grid) -> np.ndarray:
        return np.indices((1, *grid)).reshape(3, -1)  # M-RoPE: time, row, column

    def encode(self, network: Any, pixels: list[torch.Tensor], grids: list[Grid], compiled: bool) -> torch.Tensor:
        return encode_qwen_frames(network.model.visual, torch.cat(pixels), grids, compiled)


class SmolVLM(Family):
    language_model = "model.text_model"
    vision_tower = ("model.vision_model", "model.connector")

    @property
    def image_kwargs(self) -> dict[str, Any]:
        # Splitting would make a frame ten times as dear, and without it the processor's upscaling is wasted.
        return {"do_image_splitting": False, "size": dict(self.processor.image_processor.max_image_size)}

    @property
    def frame_markup(self) -> tuple[str, str]:
        return self.processor.fake_image_token + self.processor.global_image_token, self.processor.fake_image_token

    def grid(self, size: tuple[int, int]) -> Grid:
        return 1, self.processor.image_seq_len

    def encode(self, network: Any, pixels: list[torch.Tensor], grids: list[Grid], compiled: bool) -> torch.Tensor:
        return torch.cat(list(network.model.get_image_features(torch.cat(pixels)).pooler_output))


FAMILIES: dict[str, type[Family]] = {"qwen2_5_vl": Qwen25VL, "smolvlm": SmolVLM}


def family_of(model_type: str) -> type[Family]:
    if model_type not in FAMILIES:
        raise InputError(f"models of type {model_type!r} are not supported; the supported are {', '.join(FAMILIES)}")
    return FAMILIES[model_type]
