"""torch's safe loader knows only pickle protocol 2. This spells later ones in its terms, and unpickles nothing."""

import io
import pickle
import pickletools
import shutil
from typing import IO, Any
from zipfile import ZipFile

_PICKLES_OF_THE_OLD_FORMAT = 5  # before the tensors' bytes
_LONGEST_NAME = 100


def copy_in_protocol_2(file: IO[bytes], copy: IO[bytes], is_archive: bool) -> None:
    if not is_archive:
        copy.writelines(_translated(file) for _ in range(_PICKLES_OF_THE_OLD_FORMAT))
        return shutil.copyfileobj(file, copy)
    with ZipFile(file) as old, ZipFile(copy, "w") as new:
        for name in old.namelist():
            with old.open(name) as source, new.open(name, "w", force_zip64=True) as target:
                is_pickle = name.endswith("/data.pkl")
                shutil.copyfileobj(io.BytesIO(_translated(io.BytesIO(source.read()))) if is_pickle else source, target)


def _translated(source: Any) -> bytes:
    """A short text is repeated and not remembered, so that it is at hand if it turns out to name a global."""
    steps: list[bytes] = []
    memo: dict[Any, bytes] = {}
    for opcode, argument, start in pickletools.genops(source):
        step = source.read(source.tell() - source.seek(start))
        if opcode.name == "MEMOIZE":
            is_short_text = steps[-1].startswith(pickle.BINUNICODE) and len(steps[-1]) < _LONGEST_NAME
            step = b"" if is_short_text else pickle.LONG_BINPUT + len(memo).to_bytes(4, "little")
            memo[len(memo)] = steps[-1] if is_short_text else b""
        elif opcode.name.endswith("BINGET"):
            step = memo.get(argument) or step
        elif opcode.name == "SHORT_BINUNICODE":
            step = pickle.BINUNICODE + step[1].to_bytes(4, "little") + step[2:]
        elif opcode.name == "STACK_GLOBAL":
            name, module = steps.pop()[5:], steps.pop()[5:]  # behind the opcode and the length
            step = pickle.GLOBAL + module + b"\n" + name + b"\n"
        if step and opcode.name != "FRAME":
            steps.append(step)
    return b"".join(steps)
