"""Failures that are expected, and are shown without a traceback."""


class UserError(ValueError):
    """A mistake in the user's settings or files. The message names the cause."""


class DivergenceError(Exception):
    """Training turned NaN or collapsed. Another try would end the same way."""


class NodeSetupError(UserError):
    """A node lacks the study's data, weights, storage or device. Every run on that node would fail the same way."""
