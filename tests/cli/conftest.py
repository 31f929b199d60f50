import json
import shlex

import pytest
from click.testing import CliRunner

from kernelbay.cli import main


class Shell:
    """Runs command lines in an empty folder, with perf records of its own."""

    def result(self, line):
        return CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)

    def __call__(self, line):
        """What a command that must succeed prints."""
        result = self.result(line)
        assert result.exit_code == 0, result.output
        return result.stdout

    def json(self, line):
        return json.loads(self(f"{line} --json"), parse_constant=pytest.fail)

    def failure(self, line):
        """The one line in which a command that must fail gives its cause."""
        result = self.result(line)
        assert result.exit_code != 0
        (cause,) = result.stderr.splitlines()
        return cause


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERNELBAY_CACHE_DIR", str(tmp_path / "cache"))
    return Shell()
