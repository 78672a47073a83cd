"""`bmcount submit`."""

import shlex
from typing import Annotated

import typer

from study.cli.options import Overrides, StudyName, console


def submit(
    study: StudyName,
    address: Annotated[str, typer.Option(help="The URL of the cluster's dashboard.")],
    out: Annotated[str, typer.Option(help="An s3:// URI, or a directory that all nodes share.")],
    overrides: Overrides = None,
) -> None:
    """Send a study to a cluster, and return."""
    from study.api import load_study

    config = load_study(study, overrides or ())  # mistakes are reported here, not in a log on the cluster

    from study.execution.submit import submit_study

    job_id = submit_study(config, address, out)
    console.print(f"Submitted {job_id}. It continues without this machine.")
    commands = {
        "follow": ["ray", "job", "logs", "--follow", "--address", address, job_id],
        "status": ["bmcount", "status", out],
        "stop": ["ray", "job", "stop", "--address", address, job_id],
    }
    for purpose, argv in commands.items():
        console.print(f"  {purpose + ':':8}{shlex.join(argv)}")
