"""Every way in which darkcl fails or warns."""


class DarkclError(Exception):
    """The base of every failure. Its message is written for the user."""


class FormatError(DarkclError):
    """A file cannot be read or written, or does not hold what it should."""


class ImageError(FormatError):
    """A picture is missing or cannot be decoded."""


class UsageError(DarkclError, ValueError):
    """An argument has the wrong type, shape or value."""


class DeviceError(DarkclError):
    """No device can do the work, or the device failed at it."""


class TrainingError(DarkclError):
    """Training has diverged."""


class DarkclWarning(UserWarning):
    """The work goes on, but perhaps not as the user meant."""
