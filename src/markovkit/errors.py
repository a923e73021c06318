"""What markovkit raises and warns of when the input is at fault."""


class ModelError(ValueError):
    """Bad input. The message says where, what is wrong and what to do about it."""


class ModelNote(UserWarning):
    """Input was accepted after a repair or a choice that its owner should know of."""
