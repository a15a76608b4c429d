"""The agent's calls to the server. Each outlasts a broken connection, and transfers resume where they broke."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Awaitable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import grpc

from trustfed_agent.faults import Patience
from trustfed_agent.home import Credential
from trustfed_common.errors import TrustFedError
from trustfed_common.wire import federation_pb2 as pb
from trustfed_common.wire import protocol
from trustfed_common.wire.federation_pb2_grpc import FederationServiceStub

OPTIONS = (
    *protocol.KEEPALIVE_OPTIONS,
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
)
# After these the same update is sent again.
BROKEN_TRANSFER = ("stalled", "truncated")


@dataclass
class Download:
    manifest: pb.Manifest = field(default_factory=pb.Manifest)
    parts: list[bytes] = field(default_factory=list)
    size: int = 0


class Link:
    """A TLS channel that trusts only the authority in the credential."""

    def __init__(
        self, server: str, credential: Credential, proxy: str | None = None, *, retry: bool = True
    ) -> None:
        protocol.split_address(server)
        if proxy and not proxy.startswith("http://"):
            raise TrustFedError("Write the proxy as http://host:port, or http://user:password@host:port.")
        options = [*OPTIONS, ("grpc.ssl_target_name_override", credential.tls_name)]
        self.channel = grpc.aio.secure_channel(
            f"dns:///{server}",
            grpc.ssl_channel_credentials(credential.authority.encode()),
            [*options, ("grpc.http_proxy", proxy)] if proxy else options,
        )
        self.stub = FederationServiceStub(self.channel)
        self.metadata = (
            (protocol.VERSION_KEY, protocol.VERSION),
            ("authorization", f"Bearer {credential.secret}"),
        )
        self._secret = credential.secret
        self._patiently = Patience(server, retry=retry)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.channel.close()

    async def enrol(self, token_secret: str) -> str:
        request = pb.EnrolRequest(token_secret=token_secret, secret=self._secret)
        return (
            await self._patiently(lambda: _promptly(self.stub.Enrol(request, metadata=self.metadata)))
        ).name

    async def recipe(self) -> pb.GetRecipeResponse:
        request = pb.GetRecipeRequest()
        return await self._patiently(lambda: _promptly(self.stub.GetRecipe(request, metadata=self.metadata)))

    async def report_failure(self, attempt: str, failure: pb.Failure.ValueType) -> None:
        request = pb.ReportFailureRequest(attempt=attempt, failure=failure)
        await self._patiently(lambda: _promptly(self.stub.ReportFailure(request, metadata=self.metadata)))

    async def announcements(self) -> AsyncIterator[pb.AttendResponse]:
        """What the server pushes, without end."""
        while True:
            try:
                async for message in self.stub.Attend(pb.AttendRequest(), metadata=self.metadata):
                    self._patiently.succeeded()
                    yield message
                await asyncio.sleep(1)
            except grpc.aio.AioRpcError as error:
                await self._patiently.wait_after(error)

    async def download(self, adapter: str, have: str, size_limit: int) -> tuple[pb.Manifest, bytes] | None:
        """A snapshot of `adapter`, or its change from `have`. None if the server has moved on."""
        download = Download()
        if not await self._patiently(lambda: self._download(adapter, have, size_limit, download)):
            return None
        data = b"".join(download.parts)
        if hashlib.sha256(data).hexdigest() != download.manifest.sha256:
            raise TrustFedError(
                "The server sent an adapter that doesn't match its checksum. Tell the operator."
            )
        return download.manifest, data

    async def upload(self, header: pb.UploadHeader, data: bytes) -> pb.Receipt:
        return await self._patiently(lambda: self._upload(header, data))

    async def _download(self, adapter: str, have: str, size_limit: int, download: Download) -> bool:
        resume = download.manifest.sha256
        request = pb.DownloadRequest(adapter=adapter, have=have, resume_sha256=resume, offset=download.size)
        call = self.stub.Download(request, metadata=self.metadata)
        try:
            download.manifest = (await _next(call)).manifest
            if download.manifest.sha256 != resume:
                download.parts, download.size = [], 0
            if download.manifest.size > size_limit:
                raise TrustFedError(
                    "The server offers an adapter that is too large for its recipe. Tell the operator."
                )
            while download.size < download.manifest.size:
                if not (chunk := (await _next(call)).chunk):
                    raise TimeoutError
                download.parts.append(chunk)
                download.size += len(chunk)
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.NOT_FOUND:
                return False
            raise
        finally:
            call.cancel()
        return True

    async def _upload(self, header: pb.UploadHeader, data: bytes) -> pb.Receipt:
        call = self.stub.Upload(metadata=self.metadata)

        async def send(requests: Iterable[pb.UploadRequest]) -> None:
            # A write fails once the server has answered early. The read that follows says why.
            with suppress(asyncio.InvalidStateError, grpc.aio.AioRpcError):
                for request in requests:
                    await _promptly(call.write(request))

        try:
            await send([pb.UploadRequest(header=header)])
            reply: pb.UploadResponse = await _next(call)
            if not reply.HasField("receipt"):
                await send(pb.UploadRequest(chunk=chunk) for chunk in protocol.chunks(data, reply.offset))
            while not reply.HasField("receipt"):
                reply = await _next(call)
        finally:
            call.cancel()
        if reply.receipt.refusal in BROKEN_TRANSFER:
            raise TimeoutError
        return reply.receipt


async def _promptly[Result](step: Awaitable[Result]) -> Result:
    async with asyncio.timeout(protocol.STALL_SECONDS):
        return await step


async def _next(call: Any) -> Any:
    """The next message. A stream that ends early is a transfer that the server gave up on."""
    if (message := await _promptly(call.read())) is grpc.aio.EOF:
        raise TimeoutError
    return message
