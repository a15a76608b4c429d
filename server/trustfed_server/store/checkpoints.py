"""Adapters and rule states as safetensors files, each named by its hash so that damage shows."""

import hashlib
import shutil
from collections.abc import Iterator, Set
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from safetensors import SafetensorError

from trustfed_common.errors import TrustFedError
from trustfed_common.files import private_folder, replacing, write_atomically
from trustfed_server.store.database import StorageError
from trustfed_server.store.locks import locked

if TYPE_CHECKING:
    from numpy import float32
    from numpy.typing import NDArray

FOLDER = "checkpoints"


class DamagedCheckpoint(TrustFedError):
    """A checkpoint's file is missing, or its contents don't match its name."""


class Checkpoints:
    """An adapter's file holds one tensor, `values`, in layout order, and is named by the adapter's hash."""

    def __init__(self, state: Path) -> None:
        self._folder = private_folder(state / FOLDER)
        self._lock = state / "checkpoints.lock"

    def has(self, name: str) -> bool:
        return self._path(name).exists()

    def names(self) -> set[str]:
        return {path.stem for path in self._folder.glob("*.safetensors")}

    def write_adapter(self, name: str, values: NDArray[float32]) -> None:
        from safetensors.numpy import save_file

        with self._writing(), replacing(self._path(name)) as partial:
            save_file({"values": values}, partial)

    def read_adapter(self, name: str) -> NDArray[float32]:
        from safetensors.numpy import load_file

        with self._reading(name):
            values: NDArray[float32] = load_file(self._path(name))["values"]
            _verify(name, values.data)
        return values

    def write_state(self, data: bytes) -> str:
        name = hashlib.sha256(data).hexdigest()
        with self._writing():
            write_atomically(self._path(name), data)
        return name

    def read_state(self, name: str) -> bytes:
        with self._reading(name):
            data = self._path(name).read_bytes()
            _verify(name, data)
        return data

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep the server from pruning meanwhile."""
        with locked(self._lock, shared=True):
            yield

    @contextmanager
    def unheld(self) -> Iterator[bool]:
        """Yield whether nobody holds the checkpoints, and keep it so."""
        with locked(self._lock, wait=False) as free:
            yield free

    def keep_only(self, names: Set[str]) -> None:
        for path in self._folder.iterdir():
            if path.stem not in names:
                path.unlink()

    def copy_to(self, state: Path) -> None:
        for path in map(self._path, self.names()):
            with replacing(private_folder(state / FOLDER) / path.name) as partial:
                shutil.copyfile(path, partial)

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.safetensors"

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, SafetensorError) as error:
            raise StorageError(
                f"Cannot write a checkpoint in {self._folder}: {error}. Free some disk space."
            ) from error

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise DamagedCheckpoint(f"{self._path(name)} is missing or damaged") from error


def _verify(name: str, data: bytes | memoryview) -> None:
    if hashlib.sha256(data).hexdigest() != name:
        raise ValueError(name)
