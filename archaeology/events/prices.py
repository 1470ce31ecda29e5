"""The user's own prices, in the store's `prices.toml`."""

import tomllib
from typing import Annotated

import msgspec

from archaeology.errors import InputError, StoreError
from archaeology.store.store import Store

PRICES_FILE = "prices.toml"
# Each rate, with the one that applies to its tokens when a model has no separate price for them.
RATE_FALLBACKS = {
    "input": None,
    "output": None,
    "cache_read": "input",
    "cache_write": "input",
    "cache_write_1h": "cache_write",
}
MAX_RATE = 1_000_000
_EXAMPLE = '["gpt-5.3"]\ninput = 1.75  # US dollars per million tokens\noutput = 14'

type Rate = Annotated[float, msgspec.Meta(ge=0, le=MAX_RATE)]


class Price(msgspec.Struct, forbid_unknown_fields=True):
    """The rates of one model, in US dollars per million tokens."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None
    cache_write_1h: Rate | None = None


def read_prices(store: Store) -> dict[str, Price]:
    """Return the prices by model name or `*` pattern. An invalid file raises InputError."""
    path = store.path / PRICES_FILE
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror}. Correct or delete it.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid UTF-8 TOML: {error}. Correct or delete it.") from error
    prices = {}
    for model, table in tables.items():
        try:
            prices[model] = msgspec.convert(table, Price)
        except msgspec.ValidationError as error:
            raise InputError(
                f"{path} has an invalid price for {model!r}: {error}. Each model is a table with a quoted "
                f"name. Its keys are {', '.join(RATE_FALLBACKS)}, of which the first two are required:\n"
                f"{_EXAMPLE}"
            ) from error
    return prices
