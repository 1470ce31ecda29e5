"""Token counts in the shapes that the providers' APIs return, for the formats that store them unchanged."""

from typing import Any

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.models import TOKEN_FIELDS
from archaeology.sources.records import get_first_value, get_nested


def record_provider_usage(builder: SessionBuilder, usage: Any, model: Any) -> None:
    """Record one call of `model` from the `usage` object of OpenAI, Anthropic or Gemini."""
    if not isinstance(usage, dict):
        return
    # OpenAI and Gemini include cached tokens in the input count. Anthropic does not.
    included_cache_tokens = (
        get_nested(usage, "prompt_tokens_details", "cached_tokens")
        or get_nested(usage, "input_tokens_details", "cached_tokens")
        or usage.get("cachedContentTokenCount")
    )
    counts = (
        get_first_value(usage, ("input_tokens", "prompt_tokens")),
        get_first_value(usage, ("output_tokens", "completion_tokens")),
        included_cache_tokens or usage.get("cache_read_input_tokens"),
        usage.get("cache_creation_input_tokens"),
        get_nested(usage, "cache_creation", "ephemeral_1h_input_tokens"),
    )
    builder.record_usage(
        dict(zip(TOKEN_FIELDS, counts, strict=True)),
        TOKEN_FIELDS,
        input_includes_cache=bool(included_cache_tokens),
        model=model,
    )
