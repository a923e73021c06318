"""One self-contained page, for a reader who does not program."""
