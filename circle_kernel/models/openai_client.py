"""OpenAI's SDK, as Responses and Chat Completions both open it."""

import httpx2
import openai

from circle_kernel.models.endpoint import Endpoint


def open_client(endpoint: Endpoint, http: httpx2.Client) -> openai.OpenAI:
    azure_key = endpoint.cloud == "azure" and endpoint.key and not endpoint.is_token
    return openai.OpenAI(
        api_key=endpoint.key or "none",
        base_url=endpoint.url,
        default_headers={"api-key": endpoint.key} if azure_key else None,
        default_query={"api-version": endpoint.api_version} if endpoint.api_version else None,
        http_client=http,
        max_retries=0,
    )
