"""The error and the warning that users meet."""


class InputError(ValueError):
    """The data or an option cannot be used. The message names the cause and the remedy."""


class ConvergenceWarning(UserWarning):
    """An iteration or pass limit ended a fit early; `converged` says for which components."""
