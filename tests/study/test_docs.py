"""The docs show what the commands print today, and link to what exists."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tuner.worker import child_environment

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    example
    for page in PAGES
    for example in re.findall(r"```console\n\$ python -m cute_gemm (.*?)\n(.*?)\n```", page.read_text(), re.DOTALL)
]
PROGRAMS = {
    page: found[1] for page in PAGES if (found := re.search(r"```python\n(import .*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize(("line", "shown"), EXAMPLES, ids=[line for line, _ in EXAMPLES])
def test_an_example_prints_what_its_page_shows(command, line, shown):
    assert set(shown.split("\n\n")) - {"..."} <= set(command.text(line).rstrip().split("\n\n"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([^)#]+)[^)]*\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.gpu
@pytest.mark.parametrize("page", PROGRAMS, ids=lambda page: page.name)
def test_a_python_example_runs(page, tmp_path):
    ran = subprocess.run(
        [sys.executable, "-c", PROGRAMS[page]], cwd=tmp_path, env=child_environment(), stderr=subprocess.PIPE
    )
    assert ran.returncode == 0, ran.stderr.decode()
