"""The two ways in which willfit declines to answer."""


class WillfitError(Exception):
    """A message for the user, and the place in their input that it is about."""

    exit_status: int

    def __init__(self, message: str, where: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.where = where


class BadInputError(WillfitError):
    """The input is wrong or incomplete."""

    exit_status = 2


class NotModelledError(WillfitError):
    """The input is valid, and willfit has no model of it."""

    exit_status = 3
