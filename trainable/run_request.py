"""What a worker is told about a study's run."""

from dataclasses import dataclass

from trainable.config import RunConfig

DEFAULT_OBJECTIVE = "mae"


@dataclass(frozen=True)
class RunContext:
    """The execution context that all of a study's runs share. It is no part of a run's ID."""

    output_directory: str
    device: str = "cpu"
    thread_count: int = 1
    checkpoint_seconds: float = 60.0
    plugin_sources: tuple[str, ...] = ()  # all of the study's plug-ins, including its readers and metrics
    session_marker: str | None = None  # a file that the driver wrote, and that a node with shared storage can see


@dataclass(frozen=True)
class RunRequest:
    """One run, with the fingerprints that its ID was computed from."""

    run_id: str
    config: RunConfig
    data_fingerprint: str
    weights_fingerprint: str
    objective: str = DEFAULT_OBJECTIVE  # the validation metric that `config.stop_above` and a search refer to
