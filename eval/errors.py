"""The error for wrong input. It lives here, since `eval` imports nothing else of Boxwright."""


class InputError(ValueError):
    """The user's input is wrong. The message names the file or option, and the remedy. Exit status 2."""
