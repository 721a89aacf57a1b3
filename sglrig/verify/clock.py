"""How long a request may stay silent. A server that is slow, and goes on writing, is not cut off."""

import math
from dataclasses import dataclass
from itertools import pairwise

from sglrig.verify.replies import Json, Reply

_MARGIN = 3  # other requests share the server, and a longer prompt costs more for each token
_HELD_BACK = 256  # tokens of a stream that a parser may keep until a call is whole
_CHARACTERS_PER_TOKEN = 2
_FEWEST_GAPS = 4


@dataclass
class Clock:
    request_seconds: float  # of silence, beyond what the server's own pace explains
    end: float = math.inf  # of the whole run, by time.monotonic()
    output_pace: float = 0  # seconds for a token, in the slowest stream so far
    prompt_pace: float | None = None  # the same for a prompt's token, at its fastest

    def silence(self, body: Json | None, has_begun: bool) -> float:
        """Returns the seconds to wait for a request's next text. A whole reply is silent until its end."""
        if body is None:
            return self.request_seconds
        unseen = min(token_limit(body), _HELD_BACK) if body.get("stream") else token_limit(body)
        reading = 0 if has_begun else len(str(body)) / _CHARACTERS_PER_TOKEN * (self.prompt_pace or 0)
        return self.request_seconds + _MARGIN * (reading + unseen * self.output_pace)

    def learn(self, sent: float, texts: list[float], reply: Reply) -> None:
        """Takes in a stream that ended well: when it was sent, and when each piece of its text came."""
        gaps = sorted(later - earlier for earlier, later in pairwise(texts))
        if len(gaps) >= _FEWEST_GAPS:  # the longest are waits for other requests' prompts
            self.output_pace = max(self.output_pace, gaps[(len(gaps) - 1) * 3 // 4])
        if texts and (read := (reply.prompt_tokens or 0) - (reply.cached_tokens or 0)) > 0:
            self.prompt_pace = min((texts[0] - sent) / min(read, 10**9), self.prompt_pace or math.inf)


def token_limit(body: Json) -> int:
    limits = body.get("sampling_params", body)
    return int(
        limits.get("max_tokens") or limits.get("max_output_tokens") or limits.get("max_new_tokens") or 0
    )
