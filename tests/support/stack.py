"""Clients of a running stack."""

import json

import httpx2
import openai

from sglrig.verify.exchange import PATHS


def client(url, key="none"):
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0, timeout=120, http_client=direct)


def post(plan, api, body, **options):
    """Sends a request to the plan's router, and returns its whole answer."""
    content, headers = json.dumps(body | {"model": plan.models[0].name}), {"Content-Type": "application/json"}
    url = plan.url + PATHS[api]
    return httpx2.post(url, content=content, headers=headers, trust_env=False, **{"timeout": 120} | options)
