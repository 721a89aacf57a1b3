"""What the helpers share: systemd, plain HTTP, and files that sglrig/host/layout.py names too."""

import fcntl
import json
import os
import subprocess
import urllib.request
from http.client import HTTPException
from pathlib import Path
from typing import Any

API_KEY = Path("/opt/sglrig/secrets/api-key")
LOCK = Path("/run/sglrig-deploy.lock")
CANARY = Path("/run/sglrig-canary/last.json")
NO_ANSWER = (OSError, HTTPException, ValueError)

Json = dict[str, Any]

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def api_key() -> str:
    """Under `sglrig run` it is in the environment."""
    return (os.environ.get("SGLRIG_API_KEY") or API_KEY.read_text()).strip()


def fetch(
    url: str, body: Json | None = None, seconds: float = 3, method: str | None = None, key: str = ""
) -> Any:
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
    data = None if body is None else json.dumps(body).encode()
    with _DIRECT.open(urllib.request.Request(url, data, headers, method=method), timeout=seconds) as answer:
        text = answer.read().decode()
        return json.loads(text) if text and "json" in answer.headers.get_content_type() else text


def answers(url: str) -> bool:
    try:
        fetch(url)
    except NO_ANSWER:
        return False
    return True


def systemctl(*words: str) -> str:
    return subprocess.run(["systemctl", *words], stdout=subprocess.PIPE, text=True).stdout


def shown(unit: str, *names: str) -> dict[str, str]:
    lines = systemctl("show", f"--property={','.join(names)}", unit).splitlines()
    return dict(line.split("=", 1) for line in lines)


def replace(path: Path, text: str) -> None:
    """Whole or not at all, even through a power cut."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def deploying() -> bool:
    with LOCK.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
