"""OpenAI's SDK, as Responses and Chat Completions both open it."""

from typing import Any

import httpx2
import openai

from circle_kernel.models.account_headers import withheld_headers
from circle_kernel.models.endpoint import Endpoint


def open_client(endpoint: Endpoint, http: httpx2.Client) -> openai.OpenAI:
    key = endpoint.key or "none"
    ours = {"api-key": key} if endpoint.cloud == "azure" and endpoint.key and not endpoint.is_token else {}
    headers: dict[str, Any] = dict.fromkeys(withheld_headers(endpoint), openai.omit)
    if headers:  # leaving out the environment's header of such a name would take ours with it
        ours["authorization"] = f"Bearer {key}"
        headers = {name: ours.get(name.lower(), value) for name, value in headers.items()}
    return openai.OpenAI(
        api_key=key,
        base_url=endpoint.url,
        default_headers=headers | ours,
        default_query={"api-version": endpoint.api_version} if endpoint.api_version else None,
        http_client=http,
        max_retries=0,
    )
