"""What a server accepts. No list of models stays true for long, so it is learned from the server's own refusals."""

import logging
import re
from dataclasses import dataclass, field
from typing import Any

logger = logging.getLogger(__name__)

_OPTIONAL = {"temperature": "temperature", "seed": r"\bseed\b", "tools": r"\btool"}
"""Parameters that a request can do without, and how a refusal names each."""
_UNSUPPORTED = re.compile(r"support|unexpected|unknown|unrecognized|requires|not (allow|permit)|deprecated", re.I)
_TOO_MANY_IMAGES = re.compile(r"at most|too many|exceed|maximum|limit|more than|up to", re.IGNORECASE)
_NOT_ABOUT_THE_COUNT = re.compile(r"token|pixel|size|context", re.IGNORECASE)


@dataclass
class ServerQuirks:
    model: str
    max_images: int | None
    length_key: str = "max_tokens"
    """OpenAI's reasoning models want max_completion_tokens, which some open servers would silently ignore."""
    length_factor: int = 1
    """Hidden reasoning counts towards the limit on a reply."""
    refused: set[str] = field(default_factory=set)

    def adapt(self, refusal: str, sent: dict[str, Any]) -> bool:
        """Learn from a refusal of the request `sent`. Return whether the next attempt will differ from it."""
        if "max_tokens" in sent and "max_completion_tokens" in refusal:
            self.length_key = "max_completion_tokens"
            return True
        for name, pattern in _OPTIONAL.items():
            if name in sent and re.search(pattern, refusal) and _UNSUPPORTED.search(refusal):
                if name not in self.refused:
                    logger.warning("%s refuses `%s`, so it is no longer sent", self.model, name)
                self.refused.add(name)
                return True
        images = sum(part["type"] == "image_url" for part in sent["messages"][-1]["content"])
        about_images = "image" in refusal.lower() and not _NOT_ABOUT_THE_COUNT.search(refusal)
        if images < 2 or not (about_images and _TOO_MANY_IMAGES.search(refusal)):
            return False
        cap = max((n for n in map(int, re.findall(r"\b\d{1,4}\b", refusal)) if 0 < n < images), default=images // 2)
        if cap < (self.max_images or images):
            logger.warning("%s takes at most %d images, so frames will share images as tiles", self.model, cap)
            self.max_images = cap
        return True
