"""How much better each episode did than the others of its question."""

from collections.abc import Sequence
from typing import Literal

import numpy as np


def group_advantages(returns: Sequence[float], scale_rewards: Literal["none", "group"] = "none") -> np.ndarray:
    """Each return less the group's mean. An episode counts once, however many turns it has.

    With "group" they are also divided by the group's deviation. Where all episodes are right, that turns the small
    price of a turn into a penalty as large as that of a wrong answer.
    """
    values = np.asarray(returns, np.float64)
    if len(values) < 2 or np.ptp(values) == 0:
        return np.zeros(len(values))
    centred = values - values.mean()
    if scale_rewards == "group":
        return centred / (values.std(ddof=1) + 1e-4)
    return centred
