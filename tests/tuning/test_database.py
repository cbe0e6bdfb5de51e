import gzip
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import optuna
import pandas as pd
import pytest

from cute_gemm.families import parse_config
from tests.samples import CLASSIC
from tests.tuning.fakes import FakeGpu, runner
from tests.tuning.processes import SWEEP, rehearse, timed, wait_until
from tuner.__main__ import main
from tuner.database import Database
from tuner.trial import Status, Trial
from tuner.worker import child_environment

PASSWORD = "hunter2-swordfish"
CONFIG = parse_config(CLASSIC)


@pytest.fixture(scope="module")
def server():
    """The address of a PostgreSQL server of our own, on loopback."""
    pytest.importorskip("psycopg")
    if not (initdb := max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)):
        pytest.skip("needs Debian's postgresql package")
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
        free.close()

        def run(program, *arguments):
            command = [initdb.with_name(program), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        (Path(folder) / "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
        run("initdb", "--no-sync", "--username=tuner", "--pwfile=password", "--auth=scram-sha-256")
        run("pg_ctl", "start", "-l", "log", "-o", f"-F -h 127.0.0.1 -p {port} -k ''")
        try:
            yield f"127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


def test_two_processes_share_a_study_and_one_takes_over_when_the_other_is_killed(server, tmp_path):
    url = f"postgresql://tuner:{PASSWORD}@{server}"
    doomed, survivor, command = tmp_path / "doomed", tmp_path / "survivor", [*SWEEP, "--storage", url]
    # Both start on an empty database. The survivor then waits, or it could finish before the other has stalled.
    stalled = doomed.with_suffix(".stalled")
    with (
        rehearse(doomed, *command, "--out", tmp_path / "one", stall_after=3) as first,
        rehearse(
            survivor, *command, "--out", tmp_path / "two", env=child_environment() | {"AFTER": str(stalled)}
        ) as second,
    ):
        wait_until(lambda: timed(survivor))
        (study,) = (optuna.load_study(study_name=name, storage=url) for name in optuna.get_all_study_names(url))
        wait_until(lambda: set(timed(doomed)) <= {t.user_attrs["config"] for t in study.trials if t.values})
        first.kill()
        printed = first.communicate()[0] + second.communicate(timeout=120)[0]
    assert second.returncode == 0, printed

    table = pd.read_csv(next(tmp_path.glob("two/*/trials.csv")))
    assert sorted(timed(doomed) + timed(survivor)) == sorted(table["config"][table["status"] == "ok"])
    orphans = {t.user_attrs["config"] for t in study.trials if t.state.name == "FAIL" and "trial" not in t.user_attrs}
    assert orphans
    assert orphans <= set(timed(survivor))
    assert sum(t.user_attrs["searched"] for t in study.trials if "trial" in t.user_attrs) in (40, 41)
    assert "RUNNING" not in {trial.state.name for trial in study.trials}

    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    contents = [gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes() for path in files]
    assert "--storage URL" in next(tmp_path.glob("two/*/report.md")).read_text()
    assert not any(PASSWORD.encode() in content for content in [*contents, printed.encode()])


def test_a_claim_holds_until_its_owner_has_finished_or_left(server):
    with closing(Database(f"postgresql://tuner:{PASSWORD}@{server}")) as database, database.journal("claims") as ours:
        with database.journal("claims") as theirs:
            assert theirs.claim(CONFIG, searched=True)
            assert not ours.claim(CONFIG, searched=True)  # which has not looked since
        ours.sync()
        assert ours.claim(CONFIG, searched=True)
        with database.journal("claims") as third:
            ours.add(CONFIG, Trial(CLASSIC, Status.WRONG, "all wrong"), searched=True)
            third.sync()
            assert not third.claim(CONFIG, searched=True)
            assert third.trials[CLASSIC].reason == "all wrong"
        optuna.delete_study(study_name="claims", storage=f"postgresql://tuner:{PASSWORD}@{server}")


def test_a_config_that_fails_on_one_machine_races_on_no_other(tmp_path):
    with (
        closing(Database(f"sqlite:///{tmp_path}/db")) as database,
        database.journal("study") as ours,
        database.journal("study") as theirs,
    ):
        (here := runner(ours, FakeGpu())).try_all([CONFIG], "")
        assert here.race([CLASSIC])
        runner(theirs).disqualify(Trial(CLASSIC, Status.WRONG, "now and then"))
        assert here.race([CLASSIC]) == []
        assert here.trials[CLASSIC].reason == "now and then"


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("--storage postgresql://tuner:{}-wrong@{}", 1, "authentication failed"),
        ("--storage postgresql://tuner@{1}?password={0}-wrong", 1, "authentication failed"),
        ("--storage postgresql://tuner:a{{{}}}b@{}", 1, "authentication failed"),
        ("--storge=tuner:{}@{}", 2, "--storge"),
        ("--storage postgresql://tuner:x@{}@{}", 2, "%40"),
        ("--storage postgresql://tuner:{}/{}", 2, "a database URL"),
        ("--storage postgress://tuner:{}@{}", 2, "a database URL"),
        ("--storage postgresql+pg8000://tuner:{}@{}", 1, "needs pg8000"),
        ("--storge postgresql://tuner:{}@{}", 2, "--storge"),
    ],
)
def test_a_bad_url_is_one_line_without_the_password(arguments, status, cause, server, tmp_path, capfd, no_gpu):
    assert main([*arguments.format(PASSWORD, server).split(), "--out", str(tmp_path)]) == status
    (line,) = "".join(capfd.readouterr()).splitlines()
    assert cause in line
    assert PASSWORD not in line
