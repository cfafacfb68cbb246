"""Rules that keep the package readable."""

import ast
import inspect
import subprocess
import sys
from collections import Counter

import pytest

import feedkit
from tests.support import ROOT, csv

MODULES = {path: ast.parse(path.read_text()) for path in (ROOT / "feedkit").rglob("*.py")}


def test_every_module_has_a_docstring():
    assert [path.name for path, tree in MODULES.items() if not ast.get_docstring(tree)] == []


def test_no_two_classes_share_a_name():
    classes = [node for tree in MODULES.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    assert [name for name, count in Counter(node.name.lstrip("_") for node in classes).items() if count > 1] == []


@pytest.mark.parametrize("public", [feedkit.DownloadManager, feedkit.FeedCache])
def test_every_public_call_documents_its_arguments_and_result(public):
    for name, method in inspect.getmembers(public, inspect.isroutine):
        if name == "__init__" or not name.startswith("_"):
            signature, text = inspect.signature(method), inspect.getdoc(public if name == "__init__" else method)
            assert [one for one in signature.parameters if one != "self" and f"{one}:" not in text] == [], name
            assert signature.return_annotation == "None" or "Returns:" in text, name


def test_an_answer_from_the_cache_loads_nothing_for_downloads_or_records(server, tmp_path):
    (tmp_path / "feedkit.toml").write_text(f'feed_cache = "cache"\nfeeds.acme = "{server.script("/feed", csv())}"')
    code = "import sys, feedkit.cli; feedkit.cli.main(['get', 'acme', '-o', 'out']); print(*sys.modules)"
    slow = {"requests", "urllib3", "regex", "feedkit.checks", "feedkit.records.reading", "feedkit.engine.actor"}
    first, second = (
        subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split() for _ in "12"
    )
    assert ("requests" in first, (slow | {"lxml", "msgspec", "rich"}).intersection(second)) == (True, set())
