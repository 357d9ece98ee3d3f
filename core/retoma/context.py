"""What a step is given."""

import re
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, Protocol, TypeVar, overload

from pydantic import ValidationError
from pydantic_core import to_json

from retoma.definition import Process
from retoma.outcomes import Park
from retoma_schemas.base import explain, is_name

Result = TypeVar("Result")


class Files(Protocol):
    def __call__(
        self, process_type: str, name: str, media_type: str, body: bytes, replace: bool, /
    ) -> Awaitable[None]: ...


class Context:
    """One attempt's view of its process. Input and results are read anew for each attempt, so a step
    that changes them cannot make a resumed process differ from one that ran straight through."""

    def __init__(
        self,
        process: Process,
        process_id: str,
        document: bytes,
        steps: Sequence[str],
        results: Sequence[Any],
        attempt: int,
        files: Files,
    ) -> None:
        self.process_id = process_id
        self.document = document
        self.attempt = attempt
        self._process = process
        self._results = results
        self._steps = steps
        self._step = steps[len(results)]
        self._files = files
        self._input: Any = None

    @property
    def input(self) -> Any:
        """The document, parsed as the process type declares."""
        # Not cached_property, which in Python 3.11 has all threads parse under one lock.
        if self._input is None:
            self._input = self._process.read(self.document)
        return self._input

    @property
    def idempotency_key(self) -> str:
        """The same on every attempt of this step, and different for any other step or process."""
        return f"{self.process_id}:{self._step}"

    @overload
    def result(self, step: Callable[["Context"], Coroutine[Any, Any, Result]]) -> Result: ...
    @overload
    def result(self, step: Callable[["Context"], Result]) -> Result: ...
    def result(self, step: Callable[["Context"], Any]) -> Any:
        """What an earlier step returned, as the type that it is annotated with."""
        for name, result in zip(self._steps, self._results, strict=False):
            if (known := self._process.steps.get(name)) and known.function is step:
                try:
                    return known.result_type.validate_json(to_json(result))
                except ValidationError as error:
                    raise Park(
                        f"The result of {known.name!r} is not what it is annotated with: {explain(error)}"
                    ) from None
        raise Park(
            f"Step {self._step!r} asks for the result of {getattr(step, '__name__', step)!r}, "
            "which has not run in this process."
        )

    async def publish(self, name: str, body: bytes, media_type: str, *, replace: bool = True) -> None:
        """Stores a file, served at `GET /v1/{type}/{name}`. With `replace=False` an earlier one stays."""
        if not is_name(name) or not re.fullmatch(r"[!-~][ -~]{1,198}[!-~]", media_type):
            raise Park(f"Cannot publish a file named {name!r} as {media_type!r}: check both.")
        await self._files(self._process.name, name, media_type, body, replace)
