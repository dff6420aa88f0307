"""Prices, from the table that ships inside genai-prices. Nothing is fetched."""

from circle_kernel.errors import InputError
from circle_kernel.models.names import is_local, provider_of, resolve_name, split_cloud
from circle_kernel.records import Usage

_VENDORS = {"gemini": "google", "openai": "openai", "claude": "anthropic"}


def price(
    name: str,
    input_tokens: int,
    output_tokens: int,
    base_url: str | None = None,
    stated: tuple[float, float] | None = None,
    cache_write_tokens: int = 0,
) -> float | None:
    """US dollars for one request, at the `stated` price of a million tokens or else the listed one, if any.

    `cache_write_tokens` are those of the input that were written to a cache, which can have a higher listed price.
    """
    if stated is not None:
        return (stated[0] * input_tokens + stated[1] * output_tokens) / 1e6
    if is_local(name) and not base_url:
        return 0.0
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cache_write_tokens=min(cache_write_tokens, input_tokens) or None,
    )
    if base_url:
        try:
            return float(genai_prices.calc_price(usage, name, provider_api_url=base_url).total_price)
        except LookupError:
            pass  # perhaps a gateway in front of a vendor
    try:
        vendor = _VENDORS.get(provider_of(name))
        if vendor is None:
            return None
        bare = split_cloud(resolve_name(name))[1].replace("@", "-")
        return float(genai_prices.calc_price(usage, bare, provider_id=vendor).total_price)
    except (InputError, LookupError):
        return None


def total(*usages: Usage) -> Usage:
    """The sum. Its cost is unknown if that of any part with tokens is."""
    costs = [usage.cost_usd for usage in usages if usage != Usage()]
    return Usage(
        sum(usage.input_tokens for usage in usages),
        sum(usage.output_tokens for usage in usages),
        sum(cost or 0.0 for cost in costs) if costs and None not in costs else None,
    )
