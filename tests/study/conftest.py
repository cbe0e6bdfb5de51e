import json
import shlex

import pytest

from cute_gemm.__main__ import main


class Command:
    def __init__(self, capsys):
        self.capsys = capsys

    def text(self, line, status=0):
        assert main(shlex.split(line)) == status
        return self.capsys.readouterr().out

    def json(self, line, status=0):
        return json.loads(self.text(f"{line} --json", status))

    def refusal(self, line):
        assert main(shlex.split(line)) == 2
        (message,) = self.capsys.readouterr().err.splitlines()
        return message


@pytest.fixture
def command(capsys):
    return Command(capsys)
