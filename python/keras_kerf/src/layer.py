"""The backend's part of every layer."""

import functools
from typing import Any

from .tracing import outside_trace


class BackendLayer:
    def __init__(self) -> None:
        # A layer may be built in the middle of a trace, and what it makes then must outlive it.
        build = self.build  # type: ignore[attr-defined]

        @functools.wraps(build)
        def build_outside_trace(*arguments: Any, **keywords: Any) -> Any:
            return outside_trace(lambda: build(*arguments, **keywords))

        object.__setattr__(self, "build", build_outside_trace)
