"""A policy whose replies a function writes."""

from foveate.env import EnvConfig
from foveate.policy import Completion, ModelConfig, Policy


class Scripted(Policy):
    def __init__(self, reply, env_config=None, version=None):
        """`reply` takes a request, and returns text or the error that the episode meets.

        Two policies of one `version` may resume each other's evaluations, whatever they reply.
        """
        config = ModelConfig(model="scripted", base_url="http://127.0.0.1/v1")
        super().__init__(config, env_config or EnvConfig(agent="uniform"), width=1)
        self.reply, self.asked, self.version = reply, [], version
        self.observer = self if self.env_config.observer else None

    def identity(self):
        return self.version or self.reply

    def complete(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        self.asked.append(request.question_id)
        if not isinstance(text := self.reply(request), str):
            return text
        logprobs = [-0.5 - index for index, _ in enumerate(request.probes)] or None
        return Completion(text=text, prompt_tokens=100, reply_tokens=10, option_logprobs=logprobs)
