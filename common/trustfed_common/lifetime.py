"""Running a long-lived coroutine until it is told to stop."""

import asyncio
import signal
import threading
from collections.abc import Coroutine
from typing import Any


def run_until_stopped[Result](
    work: Coroutine[Any, Any, Result], stop: threading.Event | None = None
) -> Result | None:
    """Run `work` on a new event loop. SIGTERM, Ctrl-C or `stop` cancels it, and the result is then None."""
    stopping = stop or threading.Event()

    async def supervise() -> Result | None:
        task = asyncio.create_task(work)
        while not task.done() and not stopping.is_set():
            await asyncio.wait([task], timeout=0.1)
        task.cancel()
        await asyncio.wait([task])
        return None if task.cancelled() else task.result()

    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.signal(number, lambda *_: stopping.set()) for number in signals}
    try:
        return asyncio.run(supervise())
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
