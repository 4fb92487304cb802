"""The directions in which the source may import, wherever in a module the import stands."""

import ast
import subprocess
import sys
from importlib.util import resolve_name

import pytest

from tests.support.needs import ROOT

SOURCE = ROOT / "src"
VOCABULARY = "checkrein.messages checkrein.events checkrein.errors checkrein.reading"
SDKS = "anthropic openai google.genai mcp mcp_types a2a"
HEAVY = f"{SDKS} aiohttp httpx2 pydantic msgspec jsonschema_rs genai_prices opentelemetry prompt_toolkit ruamel asyncio"


def imports_in(path):
    package = ".".join(path.relative_to(SOURCE).parent.parts)
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


IMPORTS = {
    (".".join(path.relative_to(SOURCE).with_suffix("").parts), imported)
    for path in SOURCE.rglob("*.py")
    for imported in imports_in(path)
}


def within(name, packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages.split())


def imports(*, by, of):
    assert any(within(module, by) for module, _ in IMPORTS), f"There is no {by}."
    return {(module, imported) for module, imported in IMPORTS if within(module, by) and within(imported, of)}


def test_imports_are_found_in_functions_and_under_type_checking():
    assert imports(by="checkrein.cli.app", of="checkrein.cli.run")
    assert imports(by="checkrein.__init__", of="checkrein._public")


@pytest.mark.parametrize("part", [VOCABULARY, "checkrein.preflight"])
def test_the_vocabulary_and_preflight_import_nothing_else_of_ours(part):
    only_for_typing = {("checkrein.errors", "checkrein.result.Result")}  # `error.result`
    assert imports(by=part, of="checkrein") - only_for_typing == imports(by=part, of=part)


def test_the_loop_imports_no_sdk_and_no_dialect():
    assert not imports(by="checkrein.run", of=f"{SDKS} checkrein.providers.dialects")


@pytest.mark.parametrize(
    ("imported", "importers"),
    [
        ("checkrein.cli", "checkrein.cli checkrein.__main__"),
        ("checkrein.temporal", "checkrein.temporal checkrein.cli checkrein._public checkrein.__init__"),
        ("temporalio", "checkrein.temporal"),
        ("psycopg psycopg_pool", "checkrein.journal.postgres"),
    ],
)
def test_an_outer_layer_or_an_extra_is_imported_only_by_its_owners(imported, importers):
    assert not {pair for pair in imports(by="checkrein", of=imported) if not within(pair[0], importers)}


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [(["-c", "import checkrein"], f"{HEAVY} typer rich"), (["-m", "checkrein", "--help"], HEAVY)],
    ids=["import", "help"],
)
def test_importing_the_package_or_asking_for_help_loads_no_heavy_library(arguments, unwanted):
    done = subprocess.run([sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "checkrein" in loaded
    assert not {name for name in loaded if within(name, f"{unwanted} temporalio psycopg")}
