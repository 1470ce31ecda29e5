"""Generate docs/api.md from the signatures and docstrings of the public API: `make docs`."""

import ast
import inspect
import pkgutil
import re
import textwrap
from functools import cached_property
from pathlib import Path

REFERENCE_PATH = Path(__file__).parents[1] / "docs" / "api.md"
HEADER = """# API reference

Generated from the docstrings by `make docs`.
"""
# For each module, the documented classes and functions. An empty string stands for all public functions.
PUBLIC_NAMES = {
    "archaeology": "ArchaeologyIndex Hits SearchHit Clusters Memo Draft Report InputError StoreError",
    "archaeology.demo": "demo_index",
    "archaeology.display": "plot_shares",
    "archaeology.practice": "labelled",
    "archaeology.masking": "mask",
    "archaeology.text": "one_line",
    **{
        f"archaeology.tuning.{name}": ""
        for name in ("table", "scoring", "metrics", "softmax", "studies", "plots")
    },
    "archaeology.tuning.presentation": "with_intervals",
    "archaeology.tuning.answers": "build_passage_table",
    "archaeology.reports.plots": "",
    "archaeology.clusters.trends": "",
    "archaeology.clusters.plots": "",
    "archaeology.memory.host": "HostMemory Where",
    "archaeology.memory.host_compaction": "propose_compaction apply_compaction",
    "archaeology.memory.knowledge": "keep",
    "archaeology.memory.research": "add_finding",
    "archaeology.memory.research_compaction": "propose_compaction apply_compaction",
    "archaeology.memory.research_sync": "sync_findings",
}


def get_public_objects(module_name):
    module = pkgutil.resolve_name(module_name)
    names = PUBLIC_NAMES[module_name].split() or [
        name
        for name, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__ == module_name and not name.startswith("_")
    ]
    return [getattr(module, name) for name in names]


def iter_members(cls):
    """Yield the function behind each public method and property of `cls`, and whether it is a property."""
    for name, member in vars(cls).items():
        if name.startswith("_"):
            continue
        if isinstance(member, property | cached_property):
            yield (member.fget if isinstance(member, property) else member.func), True
        elif inspect.isfunction(function := getattr(member, "__func__", member)):
            yield function, False


def iter_public_functions():
    for module_name in PUBLIC_NAMES:
        for value in get_public_objects(module_name):
            yield from (
                (function for function, _ in iter_members(value)) if inspect.isclass(value) else [value]
            )


def format_signature(function, is_property):
    """Format the signature from the source, so that annotations appear as they are written."""
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    return_type = ast.unparse(definition.returns)
    if is_property:
        return f"{definition.name}: {return_type}"
    parameters = re.sub(r"^(?:self|cls)(?:, |$)", "", ast.unparse(definition.args))
    signature = f"{definition.name}({parameters}) -> {return_type}"
    return "\n    ".join(textwrap.wrap(re.sub(r"(?<!,) ", "\0", signature), 104)).replace("\0", " ")


def format_docstring(value):
    """Return the docstring as markdown, with the entries of an `Args:` section as a list."""
    docstring = re.sub(r"(?m)^Args:\n", "", inspect.getdoc(value) or "")
    return re.sub(r"(?m)^    (\*?\w+(?:, \w+)*): ", r"- `\1`: ", docstring).replace("\n        ", "\n  ")


def format_function(function, heading, is_property=False):
    signature = format_signature(function, is_property)
    return f"{heading}\n\n```text\n{signature}\n```\n\n{format_docstring(function)}\n"


def render_reference():
    sections = [HEADER]
    for module_name in PUBLIC_NAMES:
        sections.append(f"## `{module_name}`\n")
        for value in get_public_objects(module_name):
            if not inspect.isclass(value):
                sections.append(format_function(value, f"### `{value.__name__}`"))
                continue
            sections.append(f"### `{value.__name__}`\n\n{format_docstring(value)}\n")
            sections += (
                format_function(function, f"#### `{function.__qualname__}`", is_property)
                for function, is_property in iter_members(value)
            )
    return "\n".join(sections)


if __name__ == "__main__":
    REFERENCE_PATH.write_text(render_reference())
