"""What the harness reports without a traceback."""


class BenchError(Exception):
    """A figure could not be measured, or could not be trusted."""


class NotRun(Exception):
    """This machine lacks what a case needs. The report says why, and the other cases go on."""
