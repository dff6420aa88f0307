"""Models by name. Importing this package imports no SDK."""

import threading
from importlib.util import find_spec

from circle_kernel.errors import missing_extra
from circle_kernel.models import cost
from circle_kernel.models.base import Model, Request
from circle_kernel.models.names import (
    check_interpreter,
    is_local,
    provider_of,
    resolve_name,
    version_warning,
)
from circle_kernel.models.policy import FailedRequest, RequestPolicy
from circle_kernel.models.settings import NO_SETTINGS, RequestSettings

__all__ = [
    "NO_SETTINGS",
    "FailedRequest",
    "Model",
    "Request",
    "RequestPolicy",
    "RequestSettings",
    "check_interpreter",
    "cost",
    "is_local",
    "open_model",
    "resolve_name",
    "version_warning",
]


def open_model(
    name: str,
    *,
    base_url: str | None = None,
    policy: RequestPolicy = RequestPolicy(),
    cancel: threading.Event | None = None,
    settings: RequestSettings = NO_SETTINGS,
) -> Model:
    """Checks the name, the key and the extra, and sends nothing. Setting `cancel` ends every wait."""
    provider = provider_of(name, base_url)
    name = resolve_name(name, base_url)
    settings.check(provider, name)
    cancel = cancel or threading.Event()
    if provider == "local":
        if not (find_spec("ctranslate2") and find_spec("tokenizers")):
            raise missing_extra("local", "The local model")
        from circle_kernel.models.local import LocalModel

        return LocalModel(name, cancel, settings)
    if provider == "claude" and not find_spec("anthropic"):
        raise missing_extra("anthropic", "Claude")
    from circle_kernel.models.endpoint import find_endpoint

    endpoint = find_endpoint(provider, name, base_url, settings)
    from circle_kernel.models.remote import RemoteModel

    return RemoteModel(endpoint, policy, cancel, name)
