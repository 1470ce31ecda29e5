"""List prices from the data bundled in `genai-prices`. Its import is slow, so only a build imports this."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import cache

import pyarrow as pa
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices, TimeOfDateConstraint

from archaeology.events.prices import RATE_FALLBACKS

_RATES_TYPE = pa.struct([("start", pa.int64()), *((name, pa.float64()) for name in RATE_FALLBACKS)])
_SCHEMA = pa.schema(
    {"model": pa.string(), "valid_from": pa.timestamp("us", "UTC"), "tiers": pa.list_(_RATES_TYPE)}
)
_CONTEXT_SUFFIX = re.compile(r"\[\w+\]$")  # As in `claude-opus-4-6[1m]`.
_BEDROCK_ID = re.compile(r"(?:^|/)((?:[a-z-]+\.)?(?:anthropic|amazon|meta|mistral|deepseek|openai)\.[^/]+)$")
_OLLAMA_TAG = re.compile(r":(?:latest|[\d.]+b\b)")  # As in `deepseek-r1:8b`, which runs locally.
# The prefixes in logs that `genai-prices` does not know as provider ids.
_PROVIDER_IDS = {"copilot": "github-copilot", "models": "google", "z-ai": "zai"}
# These resell the vendors' models. Another prefix, such as `ollama`, says nothing about the price.
_GATEWAYS = frozenset({"github-copilot", "openrouter", "opencode", "vercel", "litellm", "litellm-proxy"})


def _iter_candidates(name: str) -> Iterator[tuple[str | None, str]]:
    """Yield the provider ids and model names that `name` may denote, most specific first."""
    if match := _BEDROCK_ID.search(name):
        yield "aws", match[1]
    prefix, separator, remainder = name.partition("/")
    if not separator or prefix in ("@cf", "accounts"):  # Cloudflare's and Fireworks' own names have slashes.
        yield None, name
        return
    provider_id = _PROVIDER_IDS.get(prefix, prefix.replace("_", "-"))
    yield provider_id, remainder
    if provider_id in _GATEWAYS:
        yield from _iter_candidates(remainder)


@cache
def _find_model(name: str) -> ModelInfo | None:
    name = _CONTEXT_SUFFIX.sub("", name.strip().lower())
    if _OLLAMA_TAG.search(name):
        return None
    for provider_id, model_name in _iter_candidates(name):
        with suppress(LookupError):
            _, model = get_snapshot().find_provider_model(model_name, None, provider_id, None)
            # A free variant can match the paid model, and a model in a subscription has no token price.
            if name.endswith((":free", "-free")) != bool(model.get_prices(datetime.now(UTC)).input_mtok):
                return model
    return None


def _list_period_starts(model: ModelInfo, day: date) -> set[datetime]:
    """Return the times on `day` at which a price of `model` starts: midnight, and any off-peak bounds."""
    starts = {time(tzinfo=UTC)}
    for price in model.prices if isinstance(model.prices, list) else ():
        if isinstance(price.constraint, TimeOfDateConstraint):
            starts |= {price.constraint.start_time, price.constraint.end_time}
    return {datetime.combine(day, start, start.tzinfo or UTC) for start in starts}


def _select_rate(price: Decimal | TieredPrices, tier_start: int) -> float:
    if isinstance(price, TieredPrices):
        price = [price.base, *(tier.price for tier in price.tiers if tier.start <= tier_start)][-1]
    return float(price)


def _list_tiers(model_price: ModelPrice) -> list[dict[str, float]]:
    """Return the rates for prompts of more than `start` tokens, in ascending order of `start`."""
    prices: dict[str | None, Decimal | TieredPrices] = {None: Decimal(0)}
    for name, fallback in RATE_FALLBACKS.items():
        price = getattr(model_price, f"{name}_mtok")
        prices[name] = prices[fallback] if price is None else price
    starts = {tier.start for price in prices.values() for tier in getattr(price, "tiers", ())}
    return [
        {"start": start} | {name: _select_rate(prices[name], start) for name in RATE_FALLBACKS}
        for start in (-1, *sorted(starts))
    ]


def build_price_table(model_days: Iterable[tuple[str, date]]) -> pa.Table:
    """Return `model`, `valid_from` and `tiers` for each known model on its UTC day in `model_days`."""
    rows = [
        {"model": name, "valid_from": start, "tiers": _list_tiers(model.get_prices(start))}
        for name, day in model_days
        if (model := _find_model(name))
        for start in _list_period_starts(model, day)
    ]
    return pa.Table.from_pylist(rows, _SCHEMA)
