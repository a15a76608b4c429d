"""The current global adapter, encoded once for all agents."""

import threading
from dataclasses import dataclass

import torch
from torch import Tensor

from trustfed_common.errors import TrustFedError
from trustfed_common.layout import Layout
from trustfed_common.wire import codec, protocol
from trustfed_common.wire import federation_pb2 as pb
from trustfed_server.store import Store
from trustfed_server.store.checkpoints import DamagedCheckpoint
from trustfed_server.store.history import Entry


@dataclass(frozen=True)
class Transfer:
    manifest: pb.Manifest
    data: bytes


class Publication:
    """`change` leads to this adapter from the one before. It is absent after a restart or a rollback."""

    def __init__(self, entry: Entry, layout: Layout, adapter: Tensor, change: Transfer | None = None) -> None:
        self.entry = entry
        self.adapter = adapter
        self.change = change
        self._layout = layout
        self._snapshot: Transfer | None = None
        self._lock = threading.Lock()

    @classmethod
    def of_head(cls, store: Store, layout: Layout) -> Publication:
        head = store.history.head()
        try:
            return cls(head, layout, torch.from_numpy(store.checkpoints.read_adapter(head.adapter)))
        except DamagedCheckpoint as error:
            raise TrustFedError(
                f"The adapter of round {head.round}: {error}.\n"
                f"Go back to the round before with `trustfed rollback {max(head.round - 1, 0)}`, or restore a backup."
            ) from error

    def snapshot(self) -> Transfer:
        """The whole adapter, exactly. It is encoded when the first agent needs it."""
        with self._lock:
            if self._snapshot is None:
                data = codec.encode(self._layout, self.adapter, "fp32")
                self._snapshot = Transfer(protocol.manifest_of(data, "fp32"), data)
            return self._snapshot
