"""Find the videos of a run's episodes, also after its project has been moved."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ...progress import progress
from ...storage.contents import video_hash
from ...storage.moved import places_after_move
from ...storage.records import Record
from ...video.folders import is_video
from ..stored import used_files


def with_videos_found(episodes: Sequence[Record], folder: Path, videos: str | None) -> list[Record | None]:
    """Return each episode with the path at which its video lies now, or None if that video is nowhere to be found.

    A file that has other contents than the run in `folder` saw is not its video, whatever its name.
    """
    used = used_files(folder)
    roots = [*([Path(videos)] if videos else []), *folder.resolve().parents]
    found = []
    for episode in progress(episodes, "Finding videos", "episode"):
        question = episode["question"]
        wanted_hash = used.get(question["id"], {}).get("video")
        candidates = (path for path in _places(question["video_path"], roots) if is_video(path))
        path = next((path for path in candidates if wanted_hash in (None, video_hash(path))), None)
        found.append(episode | {"question": question | {"video_path": path}} if path else None)
    return found


def _places(path: str, roots: Sequence[Path]) -> Iterator[str]:
    yield path
    yield from map(str, places_after_move(path, roots))
