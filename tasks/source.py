"""A question file's surroundings: its videos, its subtitles and the files that come with it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..video.folders import is_video
from .files import read_mapping


@dataclass(kw_only=True)
class Source:
    path: Path
    """The question file."""
    videos: Path
    """The folder of videos."""
    subtitle_dir: Path | None
    hints: bool
    """Whether a benchmark's written evidence is shown with each question."""
    _companions: dict[str, dict[str, Any]] = field(default_factory=dict)
    _videos: dict[tuple[str, ...], str] = field(default_factory=dict)

    def video(self, names: Sequence[str], folders: Sequence[str]) -> str:
        """Look for a video under any of `names`, in the folder of videos and then in its subfolders `folders`.

        If there is none, return the first place looked in, so that the error about the missing file names it.
        """
        key = (*names, *folders)
        if key not in self._videos:
            root = str(self.videos)
            tidy_names = [name.replace("\\", "/") for name in names]
            candidates = [os.path.join(root, folder, name) for folder in ("", *folders) for name in tidy_names]
            self._videos[key] = next(filter(is_video, candidates), candidates[0])
        return self._videos[key]

    def subtitle(self, name: str) -> Path:
        """Look for a subtitle file. If there is none, return the first place looked in."""
        if self.subtitle_dir:
            return self.subtitle_dir / name
        candidates = [root / folder / name for root in self._roots() for folder in ("", "subtitles", "subtitle")]
        return _first_existing(candidates) or candidates[0]

    def companion(self, name: str) -> dict[str, Any]:
        """Read a JSON file that comes with the questions or the videos. Return an empty dict if it is absent."""
        if name not in self._companions:
            path = _first_existing([root / name for root in self._roots()])
            self._companions[name] = read_mapping(path) if path else {}
        return self._companions[name]

    def _roots(self) -> list[Path]:
        """Return the folders in which a benchmark's other files may lie."""
        return [self.path.parent, self.videos, self.videos.parent, self.path.parent.parent]


def _first_existing(paths: Sequence[Path]) -> Path | None:
    return next((path for path in paths if os.path.isfile(path)), None)
