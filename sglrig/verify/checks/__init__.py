"""The checks, in the order of the report. They judge structure and facts, and never wording."""

from sglrig.verify.checks import answers, apis, capacity, speed, thinking, tools

CHECKS = [
    answers.ANSWER,
    *thinking.CHECKS,
    answers.NO_MARKERS,
    *tools.CHECKS,
    *answers.CHECKS,
    *apis.CHECKS,
    *speed.CHECKS,
    *capacity.CHECKS,
]
SMOKE_TEST = [check for check in CHECKS if check.gate]
