"""Our errors on their way from a worker, through Temporal, to whoever follows the run."""

from temporalio.exceptions import ApplicationError, ApplicationErrorCategory, TerminatedError

from .. import errors
from ..errors import CheckreinError, JournalError, ProviderError, RunBusy
from ..result import Result

_IN_JOURNAL = "The run failed. The journal has the reason."


def as_failure(error: CheckreinError) -> ApplicationError:
    """The loop has retries of its own, so Temporal retries only a run that could not be held or saved."""
    may_pass = isinstance(error, RunBusy | JournalError)
    return ApplicationError(
        _IN_JOURNAL if error.result and not may_pass else str(error),  # A provider's words may quote the conversation.
        *([{"kind": error.kind, "status": error.status}] if isinstance(error, ProviderError) else []),
        type=type(error).__name__,
        non_retryable=not may_pass,
        category=ApplicationErrorCategory.BENIGN,  # The worker logs it, without a traceback.
    )


def as_error(failure: BaseException, result: Result[object] | None) -> CheckreinError:
    while failure.__cause__ and not isinstance(failure, ApplicationError):
        failure = failure.__cause__
    if isinstance(failure, ApplicationError):
        kind = getattr(errors, failure.type or "", CheckreinError)
        message = result.reason if result and failure.message == _IN_JOURNAL else failure.message
        error: CheckreinError = kind(message, **next(iter(failure.details), {}))
    else:
        how = "was terminated" if isinstance(failure, TerminatedError) else f"failed ({failure})"
        error = CheckreinError(f"The run's workflow {how}. The run can be resumed.")
    error.result = result
    return error
