"""The error that hmead raises for anything that a user can put right."""


class HmeadError(ValueError):
    """Bad input or settings. The message is one line that names the cause."""


class FetchCancelledError(HmeadError):
    """The ``cancel`` event of `hmead.fetch_catalogue` was set."""
