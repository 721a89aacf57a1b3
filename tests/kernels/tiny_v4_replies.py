"""Runs in the runtime: holds a server's replies, given as JSON in a file, against the reference."""

import json
import sys
from dataclasses import asdict
from pathlib import Path

from sglrig_tiny_v4.comparison import compare_replies
from sglrig_tiny_v4.reference import Reference

checkpoint, replies = map(Path, sys.argv[1:])
reference = Reference(checkpoint)
measures = [compare_replies(reference, [one]) for one in json.loads(replies.read_text())]
print(json.dumps([asdict(one) | {"passes": one.passes} for one in measures]))
