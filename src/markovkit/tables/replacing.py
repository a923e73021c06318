"""Write a file whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from markovkit.errors import ModelError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path of the same name, which takes the place of `path` if all goes well."""
    target = Path(os.path.realpath(path))
    try:
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise OSError("it is a folder, a device or a read-only file")
        with tempfile.TemporaryDirectory(prefix=".writing-", dir=target.parent) as folder:
            temporary = Path(folder, Path(path).name)
            yield temporary
            if target.exists():
                shutil.copymode(target, temporary)
            temporary.replace(target)
    except OSError as error:
        missing = "" if target.parent.is_dir() else f"there is no folder {target.parent}"
        raise ModelError(
            f"Cannot write {path}: {missing or error.strerror or error}. Choose another place."
        ) from error
