"""What the drills ask of a lab host."""

import json
import subprocess
from urllib.parse import urlencode

import pytest

from sglrig.verify.checks import SMOKE_TEST
from sglrig.verify.endpoint import Endpoint
from sglrig.verify.suite import verify
from tests.support.cli import SGLRIG
from tests.support.load import tunnel


def runs(host):
    return {service.name: host.shown(service.name, "InvocationID") for service in host.plan.services}


def restarted_since(host, before):
    return [name for name, run in runs(host).items() if run != before[name]]


def serves(host):
    with tunnel(host.plan) as address:
        return verify(Endpoint(address), checks=SMOKE_TEST).ok


def status(host):
    return json.loads(subprocess.run([SGLRIG, "status", host.file, "--json"], stdout=subprocess.PIPE).stdout)


def canary(host):
    return json.loads(host.sh("cat /run/sglrig-canary/last.json 2>/dev/null || echo {}"))


def prometheus(host, route, **parameters):
    url = f"http://127.0.0.1:{host.plan.monitoring.prometheus_port}/api/v1/{route}?{urlencode(parameters)}"
    return json.loads(
        host.sh("python3", f"import urllib.request as w; print(w.urlopen({url!r}).read().decode())")
    )["data"]


def from_within(namespace, script, *arguments):
    argv = ["nsenter", f"--net={namespace}", SGLRIG.with_name("python"), "-c", script, *map(str, arguments)]
    return json.loads(subprocess.check_output(argv))


_SCAN = """
import json, socket, sys
def answers(port):
    with socket.socket() as probe:
        probe.settimeout(0.5)
        return probe.connect_ex((sys.argv[1], port)) == 0
print(json.dumps([port for port in map(int, sys.argv[2:]) if answers(port)]))
"""


def listening(host):
    """Each TCP port on which something listens, and whether that is on loopback alone."""
    rows = [line.split() for line in host.sh("cat /proc/net/tcp*").splitlines()]
    sockets = [row[1].split(":") for row in rows if row[3] == "0A"]
    return {
        int(port, 16): address.endswith(("7F", "01000000")) for address, port in sorted(sockets, reverse=True)
    }


def reachable(namespace, address, host):
    return from_within(namespace, _SCAN, address, *sorted(listening(host)))


def drills_but(values, *kept):
    """Parameters of which only the kept ones run in `make test`."""
    return [pytest.param(one, marks=[] if one in kept else pytest.mark.drill) for one in values]
