"""The arguments that several tools take, with the descriptions and limits that agents are shown.

The aliases are plain assignments, because pydantic renders a `type` statement as a `$ref`.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from archaeology.filters import FILTER_OPTIONS, NO_FILTERS, SearchFilters

MAX_NAMES = 50
# Argument name: filter name.
DRAFT_FILTERS = {
    "corpora": "corpus",
    **{name: name for name in ("project", "source", "after", "before", "exclude", "require_all")},
}
SEARCH_FILTERS = {"kind": "kind", **DRAFT_FILTERS}
_DESCRIPTION_SUFFIXES = {"corpus": " memory_sync_status lists them."}


def _coerce_to_list(value: object) -> object:
    """Accept a single name or null, which agents often send instead of a list."""
    return [value] if value and isinstance(value, str) else value or ()


_NameList = Annotated[tuple[str, ...], Field(max_length=MAX_NAMES), BeforeValidator(_coerce_to_list)]
_FILTER_TYPES: dict[str, Any] = {"names": _NameList, "day": str | None, "flag": bool}

QueryArgument = Annotated[str, Field(min_length=1, description="Keywords, a question or a pasted error.")]
TagsArgument = Annotated[_NameList, Field(description="Every scope with one of these tags.")]
OffsetArgument = Annotated[int, Field(ge=0, description="The next_offset of the previous result.")]


def _build_filter_parameter(argument_name: str, filter_name: str) -> inspect.Parameter:
    option = FILTER_OPTIONS[filter_name]
    value_type = _FILTER_TYPES[option.value_type]
    if option.choices:
        # These types are built at run time, so they cannot be checked statically.
        choices_type = tuple[Literal[option.choices], ...]  # type: ignore[name-defined]
        value_type = Annotated[choices_type, BeforeValidator(_coerce_to_list)]
    description = option.description + _DESCRIPTION_SUFFIXES.get(filter_name, "")
    return inspect.Parameter(
        argument_name,
        inspect.Parameter.KEYWORD_ONLY,
        default=getattr(NO_FILTERS, filter_name),
        annotation=Annotated[value_type, Field(description=description)],
    )


def expand_filter_arguments[Result](
    tool: Callable[..., Result], filter_names: dict[str, str]
) -> Callable[..., Result]:
    """Replace the `filters` parameter of `tool` with an argument for each key of `filter_names`."""

    @wraps(tool)
    def call_with_filters(**arguments: Any) -> Result:
        values = {filter_name: arguments.pop(name, None) for name, filter_name in filter_names.items()}
        return tool(filters=SearchFilters.from_arguments(values), **arguments)

    signature = inspect.signature(tool)
    parameters = [parameter for name, parameter in signature.parameters.items() if name != "filters"]
    parameters += [_build_filter_parameter(name, filter_name) for name, filter_name in filter_names.items()]
    vars(call_with_filters)["__signature__"] = signature.replace(parameters=parameters)
    return call_with_filters
