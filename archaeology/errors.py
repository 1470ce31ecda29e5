"""The exceptions that a caller can handle. Each message states the cause and the remedy."""


class ArchaeologyError(Exception):
    """Base class of every exception that this package raises deliberately."""


class InputError(ArchaeologyError, ValueError):
    """An argument, or the content of a user-written file, is invalid. Commands exit with code 2."""


class StoreError(ArchaeologyError, OSError):
    """A store or file cannot be read or written. Commands exit with code 3."""


class StoreChangedError(StoreError):
    """A writer deleted a file from which rows were being streamed. Running the statement again succeeds."""
