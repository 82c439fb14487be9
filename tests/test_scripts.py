"""The files in tools/ and benches/ use only names that exist. .ci/run also checks instances' attributes, with mypy."""

import ast
import inspect
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SCRIPTS = sorted(path for directory in ("benches", "tools") for path in (ROOT / directory).glob("*.py"))
# The `test` extra does not install these everywhere. Any other missing module is a stale import.
OPTIONAL_LIBRARIES = {"ai_edge_litert", "ncnn", "onnxruntime", "openvino", "torch"}


def run_imports(nodes, filename):
    """Run each import statement, including those in functions, and return the names that they bind."""
    namespace = {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            exec(compile(ast.Module([node]), filename, "exec"), namespace)
    return namespace


def list_missing_attributes(script):
    """Each `module.name` in the script for which the imported module of this project has no such name."""
    nodes = list(ast.walk(ast.parse(script.read_bytes())))
    imported = run_imports(nodes, str(script))
    local_names = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    local_names |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    modules = {
        name: value
        for name, value in imported.items()
        if name not in local_names and is_project_module(value)  # a variable may shadow an import
    }
    return [
        f"{ast.unparse(node)} in line {node.lineno}"
        for node in nodes
        if isinstance(node, ast.Attribute)
        and (name := ast.unparse(node.value)) in modules
        and not hasattr(modules[name], node.attr)
    ]


def is_project_module(value):
    package = value.__name__.partition(".")[0] if inspect.ismodule(value) else None
    return package in {"dffdm", "baselines", *(script.stem for script in SCRIPTS)}


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_script_uses_existing_names(script, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benches")
    monkeypatch.syspath_prepend(ROOT / "tools")
    monkeypatch.syspath_prepend(script.parent)
    try:
        assert list_missing_attributes(script) == []
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in OPTIONAL_LIBRARIES:
            raise
        pytest.skip(f"needs {error.name}")


def test_renamed_attribute_in_function_is_reported(tmp_path):
    (script := tmp_path / "script.py").write_text("from dffdm import modelfile\ndef main():\n    modelfile.old_name()")
    assert list_missing_attributes(script) == ["modelfile.old_name in line 3"]


def test_stale_import_in_function_raises(tmp_path):
    (script := tmp_path / "script.py").write_text("def main():\n    from dffdm.modelfile import old_name")
    with pytest.raises(ImportError, match="old_name"):
        list_missing_attributes(script)
