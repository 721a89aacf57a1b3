"""Takes a rehearsal's request, serves some prompts with it, and prints the kernels as JSON."""

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path
from types import ModuleType

from sglrig.agent.rehearsal import MARK, settings
from sglrig.agent.rehearsal.card import FakeCard
from sglrig.agent.system import Json
from sglrig_trace import operators
from sglrig_trace.record import Record


def main(request: str) -> None:
    asked, record = json.loads(request), Record(int(os.environ["TRACE_SHARED_BYTES"]))
    card = FakeCard(**asked["card"])
    # Marlin's launchers take the numbers of these types, and the rest of that wheel needs the driver.
    sys.modules["sgl_kernel.scalar_type"] = types = ModuleType("sgl_kernel.scalar_type")
    exec(Path(os.environ["TRACE_SCALAR_TYPES"]).read_text(), vars(types))
    operators.keep_as_they_are_registered()
    card.install()  # before anything imports SGLang
    server_args, _, _ = settings.resolve(asked["argv"][2:], Json(refusals=[]))
    from sglrig_trace import serving

    modes = serving.serve(server_args, card, record)
    result = {"modes": sorted(modes), "kernels": list(map(asdict, sorted(record.kernels, key=str)))}
    print(f"\n{MARK}{json.dumps(result)}", flush=True)
    os._exit(0)  # the scheduler's threads have no end


main(*sys.argv[1:])
