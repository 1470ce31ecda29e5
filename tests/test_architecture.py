"""The import rules, the shape of the public API, and the import budget of quick commands."""

import ast
import inspect
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest
from api_reference import iter_public_functions

import archaeology
from archaeology import ArchaeologyIndex
from archaeology.filters import FILTER_OPTIONS
from archaeology.memory.memo import Memo

PACKAGE_DIRECTORY = Path(archaeology.__file__).parent
BASE_MODULES = "errors bundled files progress text dates filters"
INTERFACES = "site mcp cli"
# A module may import only from its own layer and earlier ones.
LAYERS = [
    BASE_MODULES,
    "masking",
    *(
        "sources",
        "store",
        "events",
        "search",
        "ranking",
        "artifacts",
        "tuning",
        "writeups",
        "reports",
        "clusters",
        "memory",
    ),
    "publishing",
    "hits display browsing",
    "index",
    "demo practice __init__",
    "site mcp",
    "cli",
]
LAYER_BY_COMPONENT = {name: number for number, names in enumerate(LAYERS) for name in names.split()}
# The documented modules that work on files outside any store, and so are not reached through an index.
LEDGER_MODULES = {
    f"memory.{name}"
    for name in ("host", "host_compaction", "knowledge", "research", "research_compaction", "research_sync")
}
MODULE_TREES = {
    ".".join(path.relative_to(PACKAGE_DIRECTORY).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text()
    )
    for path in PACKAGE_DIRECTORY.rglob("*.py")
}


def iter_imported_modules(tree):
    """Yield the package's modules that `tree` imports anywhere, also lazily or for type checking."""
    for node in ast.walk(tree):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "imports must be absolute"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        for name in names:
            package, _, dotted_name = name.partition(".")
            if package == "archaeology":
                is_module = dotted_name in MODULE_TREES
                yield dotted_name if is_module else dotted_name.rpartition(".")[0] or "__init__"


IMPORTS = {module: set(iter_imported_modules(tree)) for module, tree in MODULE_TREES.items()}


def get_component(module):
    return module.partition(".")[0]


def get_interface_modules():
    modules = [module for module in MODULE_TREES if get_component(module) in INTERFACES.split()]
    assert len(modules) > 10
    return modules


def test_no_module_imports_a_later_layer():
    violations = [
        f"{module} imports {imported}"
        for module, imported_modules in IMPORTS.items()
        for imported in imported_modules
        if LAYER_BY_COMPONENT[get_component(imported)] > LAYER_BY_COMPONENT[get_component(module)]
    ]
    assert violations == []


def test_imports_have_no_cycle():
    try:
        order = list(TopologicalSorter(IMPORTS).static_order())
    except CycleError as error:
        pytest.fail(f"Import cycle: {' <- '.join(error.args[1])}")
    assert order.index("errors") < order.index("index") < order.index("__init__")


def test_interfaces_import_only_the_public_api():
    allowed_components = {*BASE_MODULES.split(), *INTERFACES.split(), "__init__", "demo"}
    violations = [
        f"{module} imports {imported}"
        for module in get_interface_modules()
        for imported in IMPORTS[module]
        if get_component(imported) not in allowed_components and imported not in LEDGER_MODULES
    ]
    assert violations == []


def test_interfaces_do_not_access_the_store_or_the_ranker():
    violations = [
        f"{module}:{node.lineno} accesses .{node.attr}"
        for module in get_interface_modules()
        for node in ast.walk(MODULE_TREES[module])
        if isinstance(node, ast.Attribute)
        and node.attr in ("store", "ranker", "_store")
        and ast.unparse(node) != "report.store"  # A path in a result type.
    ]
    assert violations == []


@pytest.mark.parametrize(
    "function", list(iter_public_functions()), ids=lambda function: function.__qualname__
)
def test_public_functions_have_typed_and_documented_parameters(function):
    inspect.signature(function)  # Jupyter calls this for `?` and for completion.
    docstring = inspect.getdoc(function) or ""
    assert docstring
    module_tree = ast.parse(inspect.getsource(inspect.getmodule(function)))
    (definition,) = [
        node
        for node in ast.walk(module_tree)
        if isinstance(node, ast.FunctionDef)
        and min([node.lineno, *(d.lineno for d in node.decorator_list)]) == function.__code__.co_firstlineno
    ]
    assert definition.args.kwarg is None
    for parameter in ast.walk(definition.args):
        if isinstance(parameter, ast.arg) and parameter.arg not in ("self", "cls"):
            assert parameter.annotation, parameter.arg
            assert parameter.arg in docstring


@pytest.mark.parametrize(
    "method",
    [
        *(getattr(ArchaeologyIndex, name) for name in ("search", "signals", "evaluate", "postmortem", "adr")),
        ArchaeologyIndex.publish,
        Memo.check,
    ],
    ids=lambda method: method.__qualname__,
)
def test_every_filter_is_a_keyword_of_the_methods_that_search(method):
    code = method.__code__
    assert FILTER_OPTIONS.keys() <= set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])


@pytest.mark.parametrize(
    ("arguments", "forbidden_modules"),
    [
        (["--help"], "numpy msgspec"),
        (["index"], "numpy pyarrow tantivy filelock"),
        (["query", "-q", "kafka rebalance"], "pandas duckdb rich pyarrow.compute filelock"),
    ],
)
def test_quick_commands_import_no_slow_module(demo, monkeypatch, arguments, forbidden_modules):
    monkeypatch.setenv("ARCHAEOLOGY_STORE", str(demo.store.path))
    program = (
        "import sys; from archaeology.cli.main import main; main(standalone_mode=False); print(*sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", program, *arguments], text=True)
    assert set(output.splitlines()[-1].split()) & set(forbidden_modules.split()) == set()
