"""A policy whose replies a function writes."""

from foveate.env import EnvConfig
from foveate.env.observation import EstimatedCost
from foveate.policy import Completion
from foveate.policy.scheduling import run_in_rounds


class Scripted:
    judge = None

    def __init__(self, reply, env_config=None):
        """`reply` takes a request, and returns text or the error that the episode meets."""
        self.reply, self.env_config, self.asked = reply, env_config or EnvConfig(agent="uniform"), []
        self.cost = EstimatedCost(self.env_config.max_pixels)

    def prefetch(self, questions):
        pass

    def run(self, episodes):
        return run_in_rounds(lambda requests: [self.complete(request) for request in requests], episodes, 1)

    def complete(self, request):
        self.asked.append(request.question_id)
        if not isinstance(text := self.reply(request), str):
            return text
        logprobs = [-0.5 - index for index, _ in enumerate(request.probes)] or None
        return Completion(text=text, prompt_tokens=100, reply_tokens=10, option_logprobs=logprobs)
