"""A process type: its name, what it accepts, and its steps in order."""

import codecs
import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_type_hints, overload

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import from_json

from retoma.outcomes import MAX_WAIT, InvalidInput
from retoma_schemas.base import MAX_STEPS, as_text, explain, is_name
lazy from retoma.context import Context

DEFAULT_TIMEOUT = 60.0
MAX_LABEL = 200

Render = Callable[..., bytes]


@dataclass(frozen=True)
class Step:
    name: str
    function: Callable[[Context], Any]
    destination: str | Callable[[Context], str] | None
    timeout: float | None
    cancellable: bool
    max_attempts: int | None
    max_backoff: float

    @cached_property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.function)

    @cached_property
    def result_type(self) -> TypeAdapter[Any]:
        # An annotation that only a type checker can resolve must not stop the process.
        with suppress(NameError, PydanticUserError):
            hints = get_type_hints(self.function, format=Format.FORWARDREF)
            if (adapter := TypeAdapter(hints.get("return", Any))).pydantic_complete:
                return adapter
        return TypeAdapter(Any)


@dataclass(frozen=True)
class Rendition:
    function: Render
    media_type: str
    alongside: tuple[str, ...]


class Process:
    """A process type.

    The document is JSON, checked with pydantic if `input` names a type. For any other format, `parse`
    turns the received bytes into `ctx.input`, and raises `InvalidInput` or `ValueError` for what it refuses.
    `labels` takes the input, and gives the names and values that the process can be searched by.
    """

    def __init__(
        self,
        name: str,
        *,
        input: Any = None,
        parse: Callable[[bytes], Any] | None = None,
        labels: Callable[[Any], Mapping[str, str | int | None]] | None = None,
    ) -> None:
        if input is not None and parse is not None:
            raise ValueError(f"process {name!r}: give `input` or `parse`, not both")
        self.name = _checked_name("process type", name)
        self.steps: dict[str, Step] = {}
        self.renditions: dict[str, Rendition] = {}
        self._model: TypeAdapter[Any] | None = None if input is None else TypeAdapter(input)
        self._parse, self._labels = parse, labels

    def resolve_input(self) -> None:
        """For after the import. Raises `NameError` if an annotation is still undefined."""
        if self._model:
            self._model.rebuild()

    @property
    def takes_json(self) -> bool:
        return self._parse is None

    def read(self, document: bytes) -> Any:
        """The input that `document` holds. Raises `InvalidInput`."""
        if self._parse:
            try:
                return self._parse(document)
            except ValueError as error:
                raise InvalidInput(str(error)) from None
        text = document.removeprefix(codecs.BOM_UTF8)
        try:
            value = from_json(text, allow_inf_nan=False)
        except ValueError as error:
            raise InvalidInput(f"The document is not valid UTF-8 JSON: {error}") from None
        try:
            return self._model.validate_json(text) if self._model else value
        except ValidationError as error:
            raise InvalidInput(explain(error)) from None

    def admit(self, document: bytes) -> list[tuple[str, str]]:
        """Checks a document as reception does, and gives its labels. Raises `InvalidInput`."""
        value = self.read(document)
        if self._labels is None:
            return []
        return [checked_label(name, text) for name, text in self._labels(value).items() if text is not None]

    def rendition(
        self, name: str, *, media_type: str, alongside: Sequence[str] = ()
    ) -> Callable[[Render], Render]:
        """Serves what the function makes of a published file, at `GET /v1/{type}/{file}/{name}`.

        For each process type in `alongside`, the function also gets its file of the same name, or None.
        """

        def add(function: Render) -> Render:
            self.renditions[_checked_name("rendition", name)] = Rendition(
                function, media_type, tuple(alongside)
            )
            return function

        return add

    @overload
    def step[StepFunction: Callable[..., Any]](self, function: StepFunction, /) -> StepFunction: ...
    @overload
    def step[StepFunction: Callable[..., Any]](
        self,
        /,
        *,
        name: str | None = ...,
        destination: str | Callable[[Context], str] | None = ...,
        timeout: float | None = ...,
        cancellable: bool = ...,
        max_attempts: int | None = ...,
        max_backoff: float = ...,
    ) -> Callable[[StepFunction], StepFunction]: ...
    def step[StepFunction: Callable[..., Any]](
        self,
        function: StepFunction | None = None,
        /,
        *,
        name: str | None = None,
        destination: str | Callable[[Context], str] | None = None,
        timeout: float | None = None,
        cancellable: bool = True,
        max_attempts: int | None = None,
        max_backoff: float = 300,
    ) -> StepFunction | Callable[[StepFunction], StepFunction]:
        """Adds the decorated function as the next step. With no options, the parentheses may be left out.

        name: what the log calls the step; the function's name by default.
        destination: the outside service that the step calls, or a function of `ctx` that names it.
        timeout: seconds that one attempt may take; 60 by default.
        cancellable: False marks the point of no return.
        max_attempts: failures after which the process is parked; no limit by default.
        max_backoff: the longest wait between failures, in seconds.
        """
        if function is not None and not callable(function):
            raise TypeError(f"process {self.name!r}: name a step's options, as in step(name={function!r})")
        # These go into events, where a value of another type would stop the processor.
        optional = {"timeout": timeout, "max_attempts": max_attempts}
        limits = {option: value for option, value in optional.items() if value is not None}
        for option, value in (limits | {"max_backoff": max_backoff}).items():
            if not (isinstance(value, int | float) and 0 < value <= MAX_WAIT):
                raise ValueError(
                    f"process {self.name!r}: {option} must be a positive, finite number, not {value!r}"
                )
        if cancellable not in (True, False):
            raise ValueError(f"process {self.name!r}: cancellable must be True or False, not {cancellable!r}")
        if destination is not None and not callable(destination):
            _checked_name("destination", destination)

        def add(function: StepFunction) -> StepFunction:
            step_name = _checked_name("step", name or function.__name__)
            if step_name in self.steps:
                raise ValueError(f"process {self.name!r} already has a step named {step_name!r}")
            if len(self.steps) == MAX_STEPS:
                raise ValueError(f"process {self.name!r} has more than {MAX_STEPS} steps")
            self.steps[step_name] = Step(
                step_name, function, destination, timeout, cancellable, max_attempts, max_backoff
            )
            return function

        return add if function is None else add(function)


def checked_label(name: str, value: object) -> tuple[str, str]:
    return _checked_name("label", name), as_text(str(value))[:MAX_LABEL]


def _checked_name(what: str, name: str) -> str:
    if not is_name(name):
        raise ValueError(f"{name!r} cannot name a {what}: use up to 128 letters, digits and . _ : -")
    return name
