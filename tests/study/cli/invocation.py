"""Invocation of `bmcount` commands in the test process, which avoids importing PyTorch again."""

import contextlib
import io
import sys
from unittest import mock

import pytest

from study.cli.app import run_command


def invoke_cli(*arguments, expected_status=0):
    """Run a command, check its exit status, and return its standard output and standard error."""
    output = io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["bmcount", *map(str, arguments)]),
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
        pytest.raises(SystemExit) as raised,
    ):
        run_command()
    assert raised.value.code == expected_status, output.getvalue()
    return output.getvalue()
