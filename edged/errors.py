"""Every failure that is somebody's to fix. A message says what was expected, what arrived and what to do."""


class EdgedError(Exception):
    """Shown to the user as it is, with no traceback."""


class InvalidInputError(EdgedError):
    """A photo, label, setting or file that the user supplied is wrong."""


class UnknownTicketError(EdgedError):
    """A ticket is malformed, forged, expired or from another deployment."""


class ModelError(EdgedError):
    """A model or its card cannot be read, loaded or run."""


class StateError(EdgedError):
    """Learned state cannot be read or written."""


class OverloadedError(EdgedError):
    """There is no room for more work."""


class UnavailableError(EdgedError):
    """The daemon cannot be reached, or is stopping."""


class DeadlineError(EdgedError):
    """The caller's deadline leaves no time for an answer."""


class UnauthenticatedError(EdgedError):
    """No key was sent, or one that the daemon does not know."""


class ForbiddenError(EdgedError):
    """The key lacks the right for this call."""
