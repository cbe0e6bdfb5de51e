import csv
import io
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cute_gemm import Problem
from cute_gemm.errors import SetupError, UsageError
from cute_gemm.problem import OPS
from tests.tuning.fakes import FakeGpu, install
from tuner.__main__ import main
from tuner.shapes import MAX_ROWS, TOTALS, parse_shapes, read_shapes

DEFAULTS = Problem(1, 1, 1, "bf16")
CLEAN = [("up", Problem(16, 4096, 1024, "fp16", "TT", 2)), ("", Problem(8, 8, 8, "bf16"))]


def read(text):
    return [(row.name, row.problem) for row in parse_shapes(text, DEFAULTS)]


@pytest.mark.parametrize(
    "text",
    [
        "name,m,n,k,batch,dtype,layout\nup,16,4096,1024,2,fp16,TT\n,8,8,8,,,\n",
        "M;N;K;Batch;DType;Layout;Name\r\n16;4.096;1024,0;2;Float16;tt;up\r\n;;;;;;\r\n8;8;8",
        'sep=,\nShapes of "our model, m n k\n\n'
        'm, n, k, batch, dtype, layout, name\n16, "4,096", 1024.0, 2, half, TT, up\n8,8,8',
        "\tm\tn\tk\tbatch\tdtype\tlayout\tname\tnotes\n0\t16\t4 096\t1_024\t2\ttorch.float16\tTT\tup\thot\n1\t8\t8\t8",
        "m   n     k     batch dtype layout name\n"
        "16  4.096E+03  1.02400e3  2     fp16  TT     up\n# the smallest\n 8 8 8 \n",
        "m,n,k,batch,dtype,layout,name,,\r16,4096,1024,2,fp16,TT,up,,\rm,n,k,batch,dtype,layout,name,,\r8,8,8,,,,,,\r",
        "# name,m,n,k,batch,dtype,layout\nup,16,4096,1024,2,fp16,TT\n# attention: q, k, v, o\n# llama, 8b, 70b\n,8,8,8",
        "# m,n,k,batch,dtype,layout,name\n16,4096,1024,2,fp16,TT,up\nm,n,k,batch,dtype,layout,name\n8,8,8",
        "# m, n, k\nname,m,n,k,batch,dtype,layout\nup,16,4096,1024,2,fp16,TT\n,8,8,8",
        'layer m n k batch dtype layout name\n0 16 4096 1024 2 fp16 TT up\n# the 2 small ones\n1 8 8 8 1 bf16 TN ""',
        "|name|m|n|k|batch|dtype|layout|\n|---|--:|--:|--:|:-:|---|---|\n|up|16|4096|1024|2|fp16|TT|\n| |8|8|8|",
    ],
)
def test_a_file_as_people_save_it_reads_as_a_clean_one(text):
    assert read(text) == CLEAN


NAMES = st.text().filter(lambda name: name.strip().lower().rstrip(":") not in TOTALS)  # which are refused


@given(
    st.lists(st.tuples(NAMES, *[st.integers(1, 10**9)] * 3), min_size=1, max_size=4),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_what_a_csv_writer_saves_comes_back(rows, separator, quoting):
    csv.writer(file := io.StringIO(), delimiter=separator, quoting=quoting).writerows([["name", *"mnk"], *rows])
    assert read(file.getvalue()) == [(name.strip(), Problem(m, n, k, "bf16")) for name, m, n, k in rows]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "names the columns m, n and k"),
        ("m,n\n1,2", "names the columns m, n and k"),
        ("m,n,k\n\n", "no shapes under the header on line 1"),
        ("title\nm,n,k\n\n1,2,x", "line 4: k must be a whole number such as 4096, not 'x'"),
        ('m,n,k,name\n1,2,3,"two\nlines"\n1,2', "line 4: k is missing"),
        ("m,n,k\n0,2,3", "line 2: M must be"),
        ("m,n,k\n1.5,2,3", "line 2: m must be"),
        ("m,n,k\n1.31E+05,2,3", "line 2: m must be"),
        ("m;n;k\n4.000;2;3", "may mean 4 or 4000"),
        ("m,n,k\n8,192,2,3", "line 2: it has a cell under no heading"),
        ("m,n,k,name\n4,096,2,3", "not '096'"),
        ("m,n,k,dtype\n1,2,3,fp32", "line 2: dtype must be"),
        ("m,n,k,layout\n1,2,3,row", "line 2: layout must be"),
        ("name,m,n,k,date\n# 1,2,3,4\n# a note\nTotal,2,3,4", "line 4: 'Total' looks like a sum"),
        ("m,n,k,m\n1,2,3,4", "two columns 'm'"),
        ("m,n,k,batch_size\n1,2,3,4", "the column 'batch'"),
        ("# columns: m n k batch\n16 4096 4096 8", "4 cells under 5 words"),
        ("m,n,k\n#DIV/0!,2,3\n1,2,3", "line 2: m must be"),
        ("name,m,n,k\n#N/A,#N/A,#N/A,4096", "line 2: m must be"),
        ("m,n,k,num_batches\n1,2,3,4", "the column 'batch'"),
        ("m,n,k,a_t,b_t\n1,2,3,true,false", "the column 'layout'"),
        ("m,n,k,transA\n1,2,3,N", "the column 'layout'"),
        ("m,n,k,input_dtype\n1,2,3,bf16", "the column 'dtype'"),
        ("m,n,k,op\n1,2,3,aten::mm", "line 2: op must be"),
        ("name,m,n,k\n#1,2,x,4", "line 2: n must be"),
        ("m,n,k,data type\n1,2,3,fp16", "the column 'dtype'"),
        ('m,n,k,name\n1,2,3,"open\n4,5,6,next', "line 2: a quote is never closed"),
        ("m,n,k\n" + "1,2,3\n" * (MAX_ROWS + 1), "may have 1,000 shapes"),
    ],
    ids=lambda text: text[:40],
)
def test_a_bad_row_is_named_by_its_line(text, cause):
    with pytest.raises(UsageError, match=re.escape(cause)):
        read(text)


def test_a_file_may_start_with_a_mark_but_must_be_small_and_utf_8(tmp_path):
    (path := tmp_path / "shapes.csv").write_text("m,n,k\n1,2,3", encoding="utf-8-sig")
    assert read_shapes(path, DEFAULTS)[0].problem.shape == "1x2x3"
    for content, cause in (("m,n,k".encode("utf-16"), "not UTF-8"), (b" " * (2 << 20), "larger than 1 MiB")):
        path.write_bytes(content)
        with pytest.raises(UsageError, match=cause):
            read_shapes(path, DEFAULTS)


@pytest.mark.parametrize(
    ("row", "options", "cause"),
    [("1000000,1000000,64", [], "line 3: checking"), ("8,8,8,TT", ["--family", "tiny"], "line 3: no config fits")],
)
def test_a_row_that_cannot_be_tuned_is_refused_before_any_work(row, options, cause, tmp_path, capsys, no_gpu):
    (path := tmp_path / "shapes.csv").write_text(f"m,n,k,layout\n8,8,8\n{row}")
    assert main(["--shapes", str(path), *options, "--out", str(tmp_path / "out")]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_one_summary_links_each_report_keeps_names_as_text_and_can_be_rebuilt(tmp_path, monkeypatch, capsys):
    class Crowded(FakeGpu):
        def prepare(self, problem):
            if problem.m == 999:
                raise SetupError("out of memory")

    install(monkeypatch, Crowded)
    monkeypatch.setenv("CUTE_GEMM_CACHE", str(tmp_path / "cache"))
    rows = ["name,m,n,k", "=1+1,2048,2048,512", "big,999,512,512", "[a](b) | c,4096,1024,256", "again,2048,2048,512"]
    (path := tmp_path / "my (model).csv").write_text("\n".join(rows))
    assert main(["--shapes", str(path), "--quick", "--dtype", "bf16", "--out", str(tmp_path)]) == 1
    assert "4 shapes: 3 ok and 1 failed. 1.20x" in capsys.readouterr().out
    (folder,) = tmp_path.glob("*-shapes-*")
    text = (folder / "report.md").read_text()
    links = re.findall(r"\]\((\.\./.*?)\)", text)
    assert [(folder / link).read_text().split()[1] for link in links] == [
        "2048x2048x512",
        "4096x1024x256",
        "2048x2048x512",
    ]
    assert all(cell in text for cell in (r"`[a](b) \| c`", "**failed** `out of memory`"))
    assert pd.read_csv(folder / "summary.csv")["name"][0] == "'=1+1"
    (folder / "report.md").unlink()
    assert main(["report", str(folder)]) == 0
    assert (folder / "report.md").read_text() == text


@pytest.mark.parametrize("op", OPS)
def test_a_file_is_tuned_under_every_op_and_its_reports_can_be_rebuilt(op, tmp_path, monkeypatch):
    install(monkeypatch, FakeGpu)
    monkeypatch.setenv("CUTE_GEMM_CACHE", str(tmp_path / "cache"))
    (path := tmp_path / "model.csv").write_text("m,n,k\n24,2048,512\n")
    assert main(["--shapes", str(path), "--op", op, "--quick", "--out", str(tmp_path / "out")]) == 0
    (summary,) = tmp_path.glob("out/*/summary.csv")
    assert pd.read_csv(summary)[["op", "status"]].values.tolist() == [[op, "ok"]]
    assert [main(["report", str(folder)]) for folder in tmp_path.glob("out/*")] == [0, 0]


def test_a_summary_reads_back_as_its_problems_and_other_runs_leave_it_alone(tmp_path, monkeypatch):
    install(monkeypatch, FakeGpu)
    monkeypatch.setenv("CUTE_GEMM_CACHE", str(tmp_path / "cache"))
    for model, dtype in (("llama", "bf16"), ("llama", "fp16"), ("qwen", "bf16")):
        (path := tmp_path / model / "mlp.csv").parent.mkdir(exist_ok=True)
        path.write_text("m,n,k,op\n24,2048,512,SwiGLU\n24,512,1024\n")
        assert main(["--shapes", str(path), "--dtype", dtype, "--quick", "--out", str(tmp_path / "out")]) == 0
    found = [
        [row.problem for row in read_shapes(path, DEFAULTS)] for path in sorted(tmp_path.glob("out/*/summary.csv"))
    ]
    assert found == [
        [Problem(24, 2048, 512, dtype, op="swiglu"), Problem(24, 512, 1024, dtype)]
        for dtype in ("bf16", "fp16", "bf16")
    ]


def test_an_interrupted_second_run_keeps_the_lines_that_it_did_not_reach(tmp_path, monkeypatch):
    class Interrupted(FakeGpu):
        def prepare(self, problem):
            if problem.m == 4096:
                raise KeyboardInterrupt

    monkeypatch.setenv("CUTE_GEMM_CACHE", str(tmp_path / "cache"))
    (path := tmp_path / "model.csv").write_text("m,n,k\n2048,2048,512\n4096,1024,256\n")
    for gpu, status in ((FakeGpu, 0), (Interrupted, 130)):
        install(monkeypatch, gpu)
        assert main(["--shapes", str(path), "--quick", "--fresh", "--out", str(tmp_path)]) == status
        assert pd.read_csv(next(tmp_path.glob("*/summary.csv")))["status"].tolist() == ["ok", "ok"]
