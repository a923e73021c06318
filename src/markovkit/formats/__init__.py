"""Read and write models. Each format is a module, imported when it is first used."""

from importlib import import_module
from os import PathLike, fspath
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from markovkit.errors import ModelError
from markovkit.models.by_step import ByStep, not_served
from markovkit.models.hmm import HMM
from markovkit.models.model import Model
from markovkit.models.pomdp import POMDP
from markovkit.numerics.parallel import RowDistribution

# These modules have read(path, **options) and write(model, path).
_BY_SUFFIX = {
    **dict.fromkeys([".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".xlsx"], "table"),
    ".npz": "npz",
    **dict.fromkeys([".pomdp", ".pomdp.gz", ".mdp", ".mdp.gz"], "cassandra"),
    **dict.fromkeys([".drn", ".drn.gz"], "drn"),
    **dict.fromkeys([".umb", ".umb.gz"], "umb"),
    **dict.fromkeys([".tra", ".tra.gz", ".pexp", ".pexp.gz"], "prism"),
}
_WORKBOOKS = (".xlsx", ".xls", ".xlsm", ".xlsb", ".ods")
_ALSO_READ_AS_TABLES = (".txt", ".txt.gz", *_WORKBOOKS)
_WITH_OBSERVATIONS = (".pomdp", ".pomdp.gz", ".npz")
# These have read(name, **options), where the name is what follows the prefix.
_BY_PREFIX = {"example:": "example", "gym:": "gym"}


def read(
    source: Any,
    *,
    sheet: str | None = None,
    by_step: bool | None = False,
    mapped: bool | None = None,
    communicator: Any = None,
    **options: Any,
) -> Model | POMDP | HMM:
    """The model in a file or a data frame, or a ready-made one named "example:NAME" or "gym:ID".

    `options` are the keywords of the constructors, and override what the source says. `sheet`
    picks a sheet of a workbook, and `by_step` lets a table's `step` column count.

    With an mpi4py `communicator`, every rank makes this call, and loads only its own rows of an
    .npz file; any other source it loads whole.

    `mapped` uses the arrays of an .npz file where they lie, so the file must not be overwritten.
    By default that is done, with a note, only if a copy would not fit in memory.
    """
    with (comm := RowDistribution(communicator)).collective_errors():
        if by_step and (not isinstance(source, str | PathLike) or is_table(source)):
            options["by_step"] = by_step
        model = _read(source, sheet, mapped, comm, options)
        if by_step and not isinstance(model, ByStep):
            raise ModelError(f"{source} is no table of steps. Leave out by_step= (--by-step).")
        return model


def is_workbook(path: str | PathLike[str]) -> bool:
    return fspath(path).lower().endswith(_WORKBOOKS)


def is_table(path: str | PathLike[str]) -> bool:
    written = (suffix for suffix, module in _BY_SUFFIX.items() if module == "table")
    return fspath(path).lower().endswith((*written, *_ALSO_READ_AS_TABLES))


def write(model: Model | POMDP | HMM, path: str | PathLike[str]) -> None:
    """Save a model in the format that the suffix names. Only .npz keeps everything."""
    if not isinstance(model, Model | POMDP | HMM):
        raise ModelError(f"write takes a model and then a path, not {model!r:.60}.")
    path = Path(path).expanduser()
    module = format_of(path)
    if isinstance(model, ByStep):
        if not (is_table(path) or path.suffix.lower() == ".npz"):
            raise not_served(f"Writing {path.name}, which is neither a table nor .npz,")
    elif isinstance(model, Model):
        model._require_all_rows()
    if isinstance(model, POMDP) and not path.name.lower().endswith(_WITH_OBSERVATIONS):
        raise ModelError(
            f"{path} has no place for observations. Use one of {', '.join(_WITH_OBSERVATIONS)}, "
            "or write pomdp.mdp (--observed) for the process behind them."
        )
    if isinstance(model, HMM) and path.suffix.lower() != ".npz":
        raise ModelError(
            f"{path} has no place for an HMM. Use .npz, or write hmm.chain (--observed) for the "
            "chain behind it."
        )
    module.write(model, path)


def format_of(path: Path) -> ModuleType:
    for suffix, module in _BY_SUFFIX.items():
        if path.name.lower().endswith(suffix):
            return _load(module)
    problem = "does not name a format"
    if path.name.lower().endswith(_ALSO_READ_AS_TABLES):
        problem = "names a format that is read but not written"
    raise ModelError(f"{path}: the suffix {problem}. Use one of {', '.join(_BY_SUFFIX)}.")


def _read(
    source: Any, sheet: str | None, mapped: bool | None, comm: RowDistribution, options: Any
) -> Model | POMDP | HMM:
    options = {name: value for name, value in options.items() if value is not None}
    is_npz = isinstance(source, str | PathLike) and fspath(source).lower().endswith(".npz")
    if mapped and not is_npz:
        raise ModelError("Only an .npz file can be mapped. Leave out mapped= (--mapped).")
    if not isinstance(source, str | PathLike):
        return cast(Model, _load("table").read(source, **options))
    if sheet is not None:
        if not is_workbook(source):
            raise ModelError(f"{source} is not a workbook. Leave out sheet= (--sheet).")
        options["sheet"] = sheet
    for prefix, module in _BY_PREFIX.items():
        if isinstance(source, str) and source.startswith(prefix):
            return cast(
                Model | POMDP | HMM, _load(module).read(source.removeprefix(prefix), **options)
            )
    path = Path(source).expanduser()
    if not path.exists():
        raise ModelError(
            f"There is no file {source}. Give the path of a model, example:NAME or gym:ID."
        )
    if is_npz:
        options |= {"comm": comm, "mapped": mapped}
    reader = _load("table") if path.name.lower().endswith(_ALSO_READ_AS_TABLES) else format_of(path)
    return cast(Model | POMDP | HMM, reader.read(path, **options))


def _load(module: str) -> ModuleType:
    return import_module(f"{__name__}.{module}")
