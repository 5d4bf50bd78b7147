"""Exceptions. Each is also every type that faiss raises in its place, so that existing handlers still catch it."""


class InputError(ValueError, TypeError, AssertionError):
    """An argument has the wrong shape, type or value. The index is as it was."""


class IndexFileError(OSError, RuntimeError):
    """An index file cannot be read or written, or is damaged."""
