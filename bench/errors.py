"""What the harness reports without a traceback."""


class BenchError(Exception):
    """A figure could not be measured, or could not be trusted."""


class WrongStatus(BenchError):
    def __init__(self, status: int, answer: bytes) -> None:
        super().__init__(f"status {status}: {answer[:500].decode(errors='replace')}")
        self.status = status


class NotRun(Exception):
    """This machine lacks what a case needs. The report says why, and the other cases go on."""
