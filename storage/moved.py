"""Where a recorded path may lie after its project has moved."""

from collections.abc import Iterator, Sequence
from pathlib import Path


def places_after_move(path: str, roots: Sequence[Path]) -> Iterator[Path]:
    """Yield each ending of the path under each root. The longest ending comes first, as it is the likeliest.

    With the folders above `/new/runs/grpo` as roots, `/old/project/runs/sft` is found as `/new/runs/sft`.
    """
    recorded = Path(path)
    parts = recorded.parts[1:] if recorded.is_absolute() else recorded.parts
    for start in range(len(parts) + 1):
        for root in roots:
            yield root.joinpath(*parts[start:])
