"""The stages of a run."""

from enum import StrEnum


class Stage(StrEnum):
    """A run's stage, in order of occurrence. The value is the label shown to the user.

    A run starts at `COMPILING` or `COMPUTING_LIKELIHOODS`, and ends at one of the last four.
    """

    COMPILING = "Compiling (first run only)"
    COMPUTING_LIKELIHOODS = "Computing likelihoods"
    CALIBRATING = "Calibrating"
    WARMING_UP = "Warming up"
    SAMPLING = "Sampling"
    FINISHING = "Finishing"
    CONVERGED = "Converged"
    NOT_CONVERGED = "Not converged"
    STOPPED = "Stopped"
    FAILED = "Failed"
