"""The examples in the README and the docs run, and their links lead somewhere."""

import re
import subprocess
import sys

import pytest

import feedkit
from feedkit.settings.feed import KEYS
from tests.support import ROOT, csv
from tests.support.packing import zipped

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SERVED_ELSEWHERE = {"flask_app.py": "web/test_wsgi.py", "celery_app.py": "cluster/test_cluster.py"}


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.S | re.M)
    return [pytest.param(block, id=page.name) for page in PAGES for block in pattern.findall(page.read_text())]


@pytest.mark.parametrize("block", blocks("python"))
def test_a_python_block_runs(block, tmp_path, monkeypatch, requests_mock):
    requests_mock.get("https://acme.example/products.csv.zip", content=zipped({"products.csv": csv()}))
    monkeypatch.chdir(tmp_path)
    exec(block, {"__name__": "example"})


@pytest.mark.parametrize("block", blocks("toml"))
def test_a_toml_block_is_valid_config(block, tmp_path):
    (tmp_path / "feedkit.toml").write_text(block if "feed_cache" in block else f'feed_cache = "cache"\n{block}')
    feedkit.DownloadManager.from_config(tmp_path / "feedkit.toml").close(cancel=True)


@pytest.mark.parametrize("script", sorted((ROOT / "docs/examples").glob("*.py")), ids=lambda path: path.name)
def test_an_example_runs(script, tmp_path):
    if script.name in SERVED_ELSEWHERE:
        assert script.name in (ROOT / "tests" / SERVED_ELSEWHERE[script.name]).read_text()
        return
    output = subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True)
    if script.name == "importer.py":
        assert output.splitlines()[1:] == [
            str({"kettle": "19.90", "pan": "12.00", "pot": "30.00"}),
            str({"kettle": "19.90", "pot": "28.50"}),
        ]
    if script.name == "quickstart.py":
        assert re.findall(r"answered \d+|no request|v\d", output) == [
            *("answered 200", "v1", "no request", "v1", "answered 304", "v1", "answered 200", "v2", "v2", "v1")
        ]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchor in [
                line.lower().replace(" ", "-") for line in re.findall(r"^#+ (.*)", target.read_text(), re.M)
            ]


def test_every_setting_and_error_is_documented():
    settings, errors = ((ROOT / "docs" / name).read_text() for name in ("settings.md", "errors.md"))
    assert [key for key in KEYS if f"`{key}`" not in settings] == []
    kinds = [kind for kind in vars(feedkit).values() if isinstance(kind, type) and issubclass(kind, feedkit.FeedError)]
    assert [kind for kind in kinds if f"| `{kind.__name__}` | `{kind.code}` |" not in errors] == [feedkit.FeedError]


def test_ci_runs_the_readmes_test_command():
    [command] = re.findall(r"^python3 .*tox$", (ROOT / "README.md").read_text(), re.M)
    assert command in (ROOT / ".ci/run").read_text().splitlines()
