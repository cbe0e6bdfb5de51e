import re
from datetime import date

import pandas as pd
import pytest

from tests.tuning.fakes import GPU, PROBLEM, FakeGpu, sweep
from tuner.report import write_report
from tuner.report.overview import pareto_front
from tuner.result import Result


def report(folder, **choices):
    findings = sweep(folder, FakeGpu(), **choices)
    result = Result(
        PROBLEM, GPU, None, findings, None, folder, "python -m tuner", {"torch": "2"}, date.today(), 3.0, 2, 0
    )
    write_report(result)
    return result, (folder / "report.md").read_text()


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return report(tmp_path_factory.mktemp("report"))


def section(text, title):
    return text.split(f"## {title}\n")[1].split("\n##")[0]


def test_the_answer_comes_first_with_figures_from_the_data(written):
    result, text = written
    top = text.split("\n## ")[0]
    assert f'cute_gemm.matmul(a, w.T, config="{result.best.name}")' in top
    assert "0.90x the speed of cuBLAS, a loss" in top
    assert re.search(r"40\.00 µs \(spread 0\.20\) +\| 13\.4 +\| 108 +\| 2\.00e-04", top)


def test_ties_are_called_ties_and_losses_have_their_size(written):
    swizzles = section(written[1], "Swizzle of A and B")
    assert "The best config has `2,3,3`. It ties with `3,3,3`." in swizzles
    assert "`0,0,0`, takes 37.5% more time" in swizzles


def test_every_picture_exists(written):
    result, text = written
    pictures = re.findall(r"!\[.*\]\((.*)\)", text)
    assert len(pictures) == 5
    assert all((result.folder / name).read_bytes().startswith(b"\x89PNG") for name in pictures)


def test_a_reason_stays_text_inside_its_table_cell(written):
    assert r"`3 of 9 elements \| are 'outside' <b>`" in section(written[1], "Failures")


def test_the_csv_has_one_row_a_config_and_leaves_unmeasured_cells_empty(written):
    result, _ = written
    table = pd.read_csv(result.folder / "trials.csv", dtype=str, keep_default_na=False)
    required = {"config", "family", "status", "stages", "swizzle", "permutation", "conflict_ways", "cublas_us"}
    assert required <= set(table)
    assert table["config"].is_unique
    assert table["config"][0] == result.best.name
    assert ((table["latency_us"] == "") == (table["status"] != "ok")).all()


def test_the_multistage_study_stays_beside_another_familys_winner(tmp_path):
    result, text = report(tmp_path, warps=())
    assert f"**Best config:** `{result.best.name}`, at **1.20x" in text
    assert re.search(r"\[multistage\]\(#the-multistage-family\).*40\.00 µs.*0\.90x +\| 33\.3% more time", text)
    hopper, multistage = text.split("## The hopper family")[1].split("## The multistage family")
    assert "### Dependent launch" in hopper
    assert "### MMA permutation" in multistage
    assert set(pd.read_csv(tmp_path / "trials.csv", dtype=str)["stages"]) == {"3", "4", "5"}


def test_a_report_without_a_winner_says_so(tmp_path):
    result, text = report(tmp_path, tile="64x128x32")
    assert result.best is None
    assert "There is no winner" in text


def test_the_pareto_front_drops_what_is_beaten_on_both_counts():
    points = pd.DataFrame({"excess_wavefronts": [0, 0, 5, 5, 9, 12], "latency_us": [9.0, 7, 6, 8, 6, 2]})
    assert pareto_front(points).to_numpy().tolist() == [[0, 7], [5, 6], [12, 2]]
