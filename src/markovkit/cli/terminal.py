"""Standard output and error. Nothing written here is taken for markup or control codes."""

import os
import sys
from collections.abc import Iterable


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def tell(message: str) -> None:
    """Say something to the person, on standard error."""
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr, flush=True)


def note(message: object) -> None:
    tell(f"Note: {message}")


def show(lines: Iterable[str]) -> None:
    encoding = sys.stdout.encoding
    emit(f"{printable(line)}\n".encode(encoding, "backslashreplace") for line in lines)


def emit(chunks: Iterable[bytes]) -> None:
    """Write to standard output, for as long as anybody is reading."""
    try:
        sys.stdout.buffer.writelines(chunks)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
