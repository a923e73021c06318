"""NumPy's .npz container, laid out so that its arrays can be used where they lie in the file."""

import io
import mmap
import struct
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from markovkit.numerics.arrays import frozen
from markovkit.numerics.team import ALONE, Team

_ALIGNMENT = 64  # an .npy header is a multiple of this long, so the numbers are aligned too
_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra fields
_PADDING_FIELD, _PADDING_ID = struct.Struct("<HH"), 0x4B4D
_ZIP64_FIELD_SIZE = 20
_LONGEST_NPY_HEADER = 4096


def save_arrays(arrays: Mapping[str, NDArray[Any]], path: Path) -> None:
    with path.open("wb") as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            info = zipfile.ZipInfo(f"{name}.npy")
            fixed = _LOCAL_HEADER.size + _PADDING_FIELD.size + _ZIP64_FIELD_SIZE
            padding = -(file.tell() + fixed + len(info.filename)) % _ALIGNMENT
            info.extra = _PADDING_FIELD.pack(_PADDING_ID, padding) + bytes(padding)
            with archive.open(info, "w", force_zip64=True) as member:
                npy.write_array_header_1_0(member, npy.header_data_from_array_1_0(array))
                member.write(array.view(np.uint8).data)


class MappedArrays:
    """The flat arrays of an open archive. They keep the mapping alive after it is closed."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._archive = zipfile.ZipFile(file)
        self._bytes = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    def __contains__(self, name: str) -> bool:
        return f"{name}.npy" in self._archive.namelist()

    def get(self, name: str, dtype: type[np.generic], team: Team = ALONE) -> NDArray[Any]:
        """A read-only array, after a look at its checksum, type and length.

        The ranks of a team each read a part of it for the checksum.
        """
        member = self._member(self._archive.getinfo(f"{name}.npy"), team)
        header = io.BytesIO(member[:_LONGEST_NPY_HEADER])
        npy.read_magic(header)
        shape, _, stored = npy.read_array_header_1_0(header)
        if stored.newbyteorder("=") != dtype:
            raise ValueError(f"{name} holds {stored}, not {np.dtype(dtype)}")
        array = np.frombuffer(member[header.tell() :], stored)
        if array.shape != shape:
            raise ValueError(f"{name} has the wrong shape")
        return frozen(np.require(array, requirements="A"), dtype)

    def _member(self, info: zipfile.ZipInfo, team: Team) -> memoryview:
        if info.compress_type != zipfile.ZIP_STORED:  # packed again by another program
            return memoryview(self._archive.read(info))
        lengths = _LOCAL_HEADER.unpack_from(self._bytes, info.header_offset)
        begin = info.header_offset + _LOCAL_HEADER.size + sum(lengths)
        member = self._bytes[begin : begin + info.file_size]
        checksum, size = 0, len(member)
        for rank in range(team.size):
            part = member[rank * size // team.size : (rank + 1) * size // team.size]
            [checksum] = team.gather([zlib.crc32(part, checksum)] if rank == team.rank else [])
        if checksum != info.CRC:
            raise ValueError(f"{info.filename} does not match its checksum")
        return member
