"""The one error that the harness reports without a traceback."""


class BenchError(Exception):
    """A figure could not be measured, or could not be trusted."""
