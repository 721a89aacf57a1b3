"""A point of the agent workload, and how its figures follow from the turns."""

import statistics

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt

from sglrig.measure.bench.agent.workload import Workload


class Turn(BaseModel):
    first_token: PositiveFloat  # seconds
    seconds: PositiveFloat
    chunks: int
    prompt_tokens: PositiveInt
    output_tokens: PositiveInt
    cached_tokens: NonNegativeInt | None

    @property
    def tokens_per_second(self) -> float:
        """Returns the speed after the first token. An answer that came whole has only its overall speed."""
        if self.chunks < 2 or self.output_tokens < 2 or self.seconds <= self.first_token:
            return self.output_tokens / self.seconds
        return (self.output_tokens - 1) / (self.seconds - self.first_token)

    def holds(self, target: Workload) -> bool:
        in_time = self.first_token <= target.first_token_seconds
        return in_time and self.tokens_per_second >= target.tokens_per_second


class Round(BaseModel):
    seconds: PositiveFloat
    sessions: list[list[Turn]]

    @property
    def tokens_per_second(self) -> float:
        return sum(turn.output_tokens for turns in self.sessions for turn in turns) / self.seconds


class AgentPoint(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    concurrency: PositiveInt  # sessions at once
    sessions: PositiveInt  # over all the rounds
    sessions_on_target: NonNegativeInt
    first_turn_ms: PositiveFloat  # to the first token. Each time is a median, unless it says p90
    later_turns_ms: PositiveFloat
    later_turns_p90_ms: PositiveFloat
    user_tokens_per_second: PositiveFloat
    rounds: list[PositiveFloat] = Field(min_length=1)  # each one's output tokens a second, pauses included
    cache_hit_rate: float | None  # None: the server reported no cached tokens
    accept_length: float | None  # None: no speculation, or no metrics
    longest_prompt: PositiveInt

    @property
    def tokens_per_second(self) -> float:
        return statistics.median(self.rounds)

    @classmethod
    def of(cls, rounds: list[Round], workload: Workload, accept_length: float | None) -> "AgentPoint":
        sessions = [turns for one in rounds for turns in one.sessions]
        turns = [turn for session in sessions for turn in session]
        later = sorted(turn.first_token * 1000 for session in sessions for turn in session[1:])
        cached = [turn.cached_tokens for turn in turns if turn.cached_tokens is not None]
        return cls(
            concurrency=len(rounds[0].sessions),
            sessions=len(sessions),
            sessions_on_target=sum(all(turn.holds(workload) for turn in one) for one in sessions),
            first_turn_ms=statistics.median(one[0].first_token * 1000 for one in sessions),
            later_turns_ms=statistics.median(later),
            later_turns_p90_ms=later[(9 * len(later) - 1) // 10],
            user_tokens_per_second=statistics.median(turn.tokens_per_second for turn in turns),
            rounds=[one.tokens_per_second for one in rounds],
            cache_hit_rate=sum(cached) / sum(turn.prompt_tokens for turn in turns) if cached else None,
            accept_length=accept_length,
            longest_prompt=max(turn.prompt_tokens for turn in turns),
        )
