"""Times as people and subtitles write them."""


def seconds_of(time: str) -> float:
    """Convert seconds, or `[hours:]minutes:seconds[.fraction]`, to a number of seconds."""
    parts = time.replace(",", ".").split(":")
    return sum(float(part) * 60**power for power, part in enumerate(reversed(parts)))
