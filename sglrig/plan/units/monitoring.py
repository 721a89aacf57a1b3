"""A plan's scrape config, alert rules and dashboard, for an owner's Prometheus or for sglrig's own."""

import hashlib
import json
from pathlib import Path
from typing import Any

import yaml

from sglrig.agent import layout
from sglrig.agent.stored import write_file
from sglrig.base.console import say
from sglrig.base.errors import Refused
from sglrig.base.paths import ASSETS
from sglrig.plan.model import LOOPBACK, MAIN, Plan

SCRAPE, RULES, DASHBOARD = "sglrig-scrape.yml", "sglrig-rules.yml", "sglrig-dashboard.json"
_SOURCE = ASSETS / "deploy" / "monitoring"
_SHARE = (
    'sum(increase(sglrig_odd_answers_total{kind="%s", RIG}[15m]))'
    " / clamp_min(sum(increase(sglrig_answers_total{RIG}[15m])), 1)"
)
_COLUMNS, _WIDTH, _HEIGHT = 3, 8, 7


def export(plan: Plan, folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise Refused(f"{folder} is not a folder", "name one to write the three files in")
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in shared_files(plan).items():
        write_file(folder / name, text)
    say(f"Wrote three files in {folder}. The Prometheus must run on {plan.ssh}, where the ports are open.")
    say(f"  {SCRAPE}: add its jobs to scrape_configs")
    say(f"  {RULES}: list it under rule_files")
    say(f"  {DASHBOARD}: import it into Grafana")


def shared_files(plan: Plan) -> dict[str, str]:
    return {
        SCRAPE: yaml.safe_dump({"scrape_configs": _jobs(plan)}, sort_keys=False),
        RULES: (_SOURCE / "rules.yml").read_text("utf-8"),
        DASHBOARD: json.dumps(_dashboard(), indent=1) + "\n",
    }


def host_folder(plan: Plan) -> Path:
    """Returns the configuration's folder. Its content names it, so a change restarts what reads it."""
    digest = hashlib.sha256(repr((shared_files(plan), plan.monitoring)).encode()).hexdigest()
    return layout.FILES / f"monitoring-{digest[:12]}"


def host_files(plan: Plan) -> dict[str, str]:
    """Returns what sglrig's own Prometheus and Grafana read, by path."""
    if not plan.monitoring.prometheus_port:
        return {}
    folder, shared = host_folder(plan), shared_files(plan)
    source = {"name": "sglrig", "type": "prometheus", "access": "proxy", "isDefault": True}
    documents = {
        "prometheus.yml": {
            "global": {"evaluation_interval": "15s"},
            "rule_files": [RULES],
            "scrape_configs": _jobs(plan),
        },
        "datasources/sglrig.yml": {
            "apiVersion": 1,
            "datasources": [source | {"url": f"http://{LOOPBACK}:{plan.monitoring.prometheus_port}"}],
        },
        "dashboards/sglrig.yml": {
            "apiVersion": 1,
            "providers": [
                {"name": "sglrig", "type": "file", "options": {"path": str(folder / "dashboards")}}
            ],
        },
    }
    texts = {name: yaml.safe_dump(document) for name, document in documents.items()}
    texts |= {RULES: shared[RULES], f"dashboards/{DASHBOARD}": shared[DASHBOARD]}
    return {str(folder / name): text for name, text in texts.items()}


def _jobs(plan: Plan) -> list[dict[str, Any]]:
    port, usage = plan.monitoring.exporter_port, plan.router.proxy.usage_port
    targets = {
        "workers": {one.name: f"{one.address}:{one.port}" for one in plan.workers},
        "router": {"router": f"{LOOPBACK}:{plan.router.other_ports[0]}"},
        "keys": {"proxy": f"{LOOPBACK}:{usage}"},
        "host": {
            f"exporter {machine}".strip(): f"{LOOPBACK if machine == MAIN else address}:{port}"
            for machine, address in plan.addresses.items()
        },
    }
    return [
        {
            "job_name": f"sglrig-{job}",
            "scrape_interval": "15s",
            "honor_labels": job == "host",  # the exporter says which worker it speaks of
            "static_configs": [
                {"targets": [target], "labels": {"rig": plan.host, "service": name}}
                for name, target in named.items()
            ],
        }
        for job, named in targets.items()
    ]


def _dashboard() -> dict[str, Any]:
    source = {"type": "prometheus", "uid": "${source}"}
    panels = [
        {
            "id": index + 1,
            "type": "timeseries",
            "title": panel["title"],
            "datasource": source,
            "gridPos": {
                "x": index % _COLUMNS * _WIDTH,
                "y": index // _COLUMNS * _HEIGHT,
                "w": _WIDTH,
                "h": _HEIGHT,
            },
            "fieldConfig": {"defaults": {"unit": panel["unit"], "min": 0}, "overrides": []},
            "targets": [
                {
                    "refId": "A",
                    "expr": (panel.get("query") or _SHARE % panel["odd"]).replace("RIG", 'rig="$rig"'),
                    "legendFormat": panel["legend"],
                }
            ],
        }
        for index, panel in enumerate(yaml.safe_load((_SOURCE / "panels.yml").read_text("utf-8")))
    ]
    rigs = 'label_values(up{job="sglrig-router"}, rig)'
    variables = [
        {"name": "source", "type": "datasource", "query": "prometheus"},
        {"name": "rig", "type": "query", "datasource": source, "query": rigs, "refresh": 1},
    ]
    return {
        "uid": "sglrig",
        "title": "sglrig",
        "schemaVersion": 39,
        "refresh": "30s",
        "time": {"from": "now-3h", "to": "now"},
        "templating": {"list": variables},
        "panels": panels,
    }
