"""The command line, run in this process."""

import json

import pytest
import typer.main
from typer.testing import CliRunner

from workbench.cli import app


def invoke(line, **options):
    return CliRunner().invoke(app, line, catch_exceptions=False, **options)


def report_of(line):
    """Run a command with --json, and give its report. That must be strict JSON, and hold the exit status."""
    result = invoke(f"{line} --json")
    report = json.loads(result.stdout, parse_constant=pytest.fail)
    assert report["status"] == result.exit_code
    return report


def commands(application=app):
    return typer.main.get_command(application).commands
