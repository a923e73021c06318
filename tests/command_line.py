"""The command line, run in this process."""

import json

from typer.testing import CliRunner

from markovkit.cli import app


def run(line, status=0):
    result = CliRunner().invoke(app, line, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def answer(line, status=0):
    return json.loads(run(f"{line} --json", status).stdout)
