"""The one table between errors and status codes. The server reads it one way, and the client the other."""

from grpc import StatusCode

from edged import errors

_CODES: dict[type[errors.EdgedError], StatusCode] = {
    errors.InvalidInputError: StatusCode.INVALID_ARGUMENT,
    errors.UnknownTicketError: StatusCode.NOT_FOUND,
    errors.OverloadedError: StatusCode.RESOURCE_EXHAUSTED,
    errors.DeadlineError: StatusCode.DEADLINE_EXCEEDED,
    errors.UnauthenticatedError: StatusCode.UNAUTHENTICATED,
    errors.ForbiddenError: StatusCode.PERMISSION_DENIED,
    errors.ModelError: StatusCode.INTERNAL,
    errors.StateError: StatusCode.UNAVAILABLE,  # Worth retrying: the disk may have room later.
    errors.UnavailableError: StatusCode.UNAVAILABLE,
}
_ERRORS = {code: kind for kind, code in _CODES.items()}


def code_of(error: errors.EdgedError) -> StatusCode:
    return next((code for kind, code in _CODES.items() if isinstance(error, kind)), StatusCode.UNKNOWN)


def error_of(code: StatusCode, message: str) -> errors.EdgedError:
    return _ERRORS.get(code, errors.EdgedError)(message)
