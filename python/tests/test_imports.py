"""What the package's modules import."""

import ast
import graphlib
from pathlib import Path

import tool_ledger


def modules_imported_by(path):
    """Wherever the import stands: in a function, or for type checking only."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            yield from [node.module] if node.module else (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom | ast.Import):
            assert "tool_ledger" not in ast.unparse(node), "within the package, imports are relative"


def test_no_imports_form_a_circle():
    imports = {path.stem: set(modules_imported_by(path)) for path in Path(tool_ledger.__file__).parent.glob("*.py")}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # It raises at a circle.
    assert set(order) == set(imports) and order.index("_tagged") < order.index("_run")


def test_the_import_loads_nothing_heavy(start):
    process = start("import sys, tool_ledger; print(*sys.modules)")
    assert not {"asyncio", "logging", "decimal", "pydantic"} & set(process.communicate()[0].split())
