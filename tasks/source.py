"""A question file's surroundings: its videos, its subtitles and the files that come with it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .files import read_mapping


@dataclass(kw_only=True)
class Source:
    path: Path
    videos: Path
    subtitle_dir: Path | None
    hints: bool
    _companions: dict[str, dict[str, Any]] = field(default_factory=dict)

    def video(self, names: Sequence[str], *folders: str) -> str:
        """The first of these names found among the videos or in one of their `folders`; failing that, the first."""
        places = [os.path.join(self.videos, folder, name) for folder in ("", *folders) for name in names]
        return next(filter(os.path.isfile, places), places[0])

    def subtitle(self, name: str) -> Path:
        beside = [root / folder for root in self._roots() for folder in ("", "subtitles", "subtitle")]
        places = [folder / name for folder in ([self.subtitle_dir] if self.subtitle_dir else beside)]
        return _existing(places) or places[0]

    def companion(self, name: str) -> dict[str, Any]:
        """A JSON file that comes with the questions or the videos; empty if it is absent."""
        if name not in self._companions:
            path = _existing([root / name for root in self._roots()])
            self._companions[name] = read_mapping(path) if path else {}
        return self._companions[name]

    def _roots(self) -> list[Path]:
        return [self.path.parent, self.videos, self.videos.parent, self.path.parent.parent]


def _existing(paths: Sequence[Path]) -> Path | None:
    return next(filter(os.path.isfile, paths), None)
