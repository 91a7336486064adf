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
    """The most images that one request may hold; None if no limit is known."""
    length_key: str = "max_tokens"
    """OpenAI's reasoning models want max_completion_tokens, which some open servers would silently ignore."""
    length_factor: int = 1
    """What the limit on a reply is multiplied by, because hidden reasoning counts towards it."""
    refused: set[str] = field(default_factory=set)
    """The optional parameters that are no longer sent."""

    def adapt(self, refusal: str, sent: dict[str, Any]) -> bool:
        """Learn from a refusal of the request `sent`. Return whether the next attempt will differ from it."""
        if "max_tokens" in sent and "max_completion_tokens" in refusal:
            self.length_key = "max_completion_tokens"
            return True
        return self._drop_parameter(refusal, sent) or self._limit_images(refusal, sent)

    def _drop_parameter(self, refusal: str, sent: dict[str, Any]) -> bool:
        for name, pattern in _OPTIONAL.items():
            if name in sent and re.search(pattern, refusal) and _UNSUPPORTED.search(refusal):
                if name not in self.refused:
                    logger.warning("%s refuses `%s`, so it is no longer sent", self.model, name)
                self.refused.add(name)
                return True
        return False

    def _limit_images(self, refusal: str, sent: dict[str, Any]) -> bool:
        user_content = sent["messages"][-1]["content"]
        images_sent = sum(part["type"] == "image_url" for part in user_content)
        is_about_images = "image" in refusal.lower() and not _NOT_ABOUT_THE_COUNT.search(refusal)
        if images_sent < 2 or not is_about_images or not _TOO_MANY_IMAGES.search(refusal):
            return False
        # If the refusal names no limit, half as many images are tried.
        numbers = [int(number) for number in re.findall(r"\b\d{1,4}\b", refusal)]
        limit = max((number for number in numbers if 0 < number < images_sent), default=images_sent // 2)
        # Another request may already have learned this limit, or a lower one.
        if not self.max_images or limit < self.max_images:
            logger.warning("%s takes at most %d images, so frames will share images as tiles", self.model, limit)
            self.max_images = limit
        return True
