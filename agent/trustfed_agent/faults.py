"""Which step of a connection failed, and whether to try again."""

import asyncio
import random
import re
from collections.abc import Awaitable, Callable

import grpc

from trustfed_common.errors import TrustFedError
from trustfed_common.logs import log, printable

FIRST_PAUSE_SECONDS = 0.2
LONGEST_PAUSE_SECONDS = 5.0
# gRPC reports all of these as UNAVAILABLE, and tells them apart only in words. The first match counts.
STEPS = (
    ("name", r"resolv|dns|lookup|domain name", "Check the host name."),
    (
        "TLS",
        r"certificate|peer name|hostname verif",
        "It is not the server that the token pins. Check the address.",
    ),
    ("TLS", r"ssl|tls|handshake (read )?fail", "Check the port, and that no proxy opens TLS connections."),
    ("route", r"", "Check that the server runs, and the port, firewall and proxy."),
)
FINAL = {
    grpc.StatusCode.UNAUTHENTICATED: (
        "credential",
        "Ask the operator for a new token: `trustfed invite --reissue`.",
    ),
    grpc.StatusCode.UNIMPLEMENTED: ("version", "Upgrade the older side."),
}


class ConnectionFault(TrustFedError):
    """`final` is true if trying again can't help. `impostor` is true if the certificate was the wrong one."""

    def __init__(self, server: str, error: grpc.aio.AioRpcError) -> None:
        detail = printable(error.details() or error.code().name)[-300:]
        self.final, self.impostor = error.code() in FINAL, False
        if self.final:
            self.step, advice = FINAL[error.code()]
        elif error.code() in (grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.PERMISSION_DENIED):
            self.step, advice = "limit", "Wait, and tell the operator if it lasts."
        else:
            cause = detail.replace(server.rpartition(":")[0], "").lower()
            match = next(each for each in STEPS if re.search(each[1], cause))
            self.step, advice, self.impostor = match[0], match[2], match is STEPS[1]
        super().__init__(f"{self.step} step failed for {server}: {detail}\n{advice}")


class Patience:
    """Jittered backoff that reports each kind of failure once, and gives up only on a final one.

    A wrong certificate is final until the right one has been seen. After that it may be a captive portal.
    """

    def __init__(self, server: str, *, retry: bool = True) -> None:
        self._server, self._retry = server, retry
        self._pause = FIRST_PAUSE_SECONDS
        self._failing: str | None = None
        self.has_connected = False

    async def __call__[Result](self, call: Callable[[], Awaitable[Result]]) -> Result:
        while True:
            try:
                result = await call()
            except (grpc.aio.AioRpcError, TimeoutError) as error:
                await self.wait_after(error)
            else:
                self.succeeded()
                return result

    def succeeded(self) -> None:
        if self._failing:
            log.info(f"connected to {self._server}")
        self._pause, self._failing, self.has_connected = FIRST_PAUSE_SECONDS, None, True

    async def wait_after(self, error: grpc.aio.AioRpcError | TimeoutError) -> None:
        if isinstance(error, TimeoutError):
            empty = grpc.aio.Metadata()
            error = grpc.aio.AioRpcError(
                grpc.StatusCode.UNAVAILABLE, empty, empty, "the transfer made no progress"
            )
        fault = ConnectionFault(self._server, error)
        if fault.final or not self._retry or (fault.impostor and not self.has_connected):
            raise fault from None
        if fault.step != self._failing:
            log.warning(f"{fault} Trying again.")
            self._failing = fault.step
        await asyncio.sleep(random.uniform(self._pause / 2, self._pause))
        self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)
