"""The calls about the installation as a whole."""

from collections.abc import AsyncIterator
from typing import Any, Literal

from retoma.client.base import Base, call, listing
from retoma.client.models import Destination, OperatorAction, Page, ProcessType, SetAside, Stats, Throughput
from retoma.client.wire import NoReply, Request, path


class OverviewCalls(Base):
    @call
    async def stats(self) -> Stats:
        return await self._get(Stats, "stats")

    @listing
    def process_types(self) -> AsyncIterator[ProcessType]:
        """Each with its counts by state."""
        return self._list(Page[ProcessType], "process-types")

    @call
    async def throughput(self, span: Literal["10m", "1h", "24h"] = "1h") -> Throughput:
        """Counts over time, oldest first."""
        return await self._ask(Throughput, Request("GET", path("throughput", span=span)))

    @listing
    def actions(
        self,
        *,
        by: str | None = None,
        process: str | None = None,
        person: str | None = None,
        device: str | None = None,
        gateway: str | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[OperatorAction]:
        """Who changed what, newest first."""
        return self._list(
            Page[OperatorAction],
            "actions",
            limit=limit,
            by=by,
            process=process,
            person=person,
            device=device,
            gateway=gateway,
        )

    @listing
    def destinations(self) -> AsyncIterator[Destination]:
        """The outside services that steps call, and how they are doing."""
        return self._list(Page[Destination], "destinations")

    @listing
    def set_aside(self, *, limit: int | None = None) -> AsyncIterator[SetAside]:
        """Kafka records and MQTT messages that could not be read, newest first."""
        return self._list(Page[SetAside], "set-aside", limit=limit)

    @call
    async def openapi(self) -> dict[str, Any]:
        """The API's OpenAPI document."""
        return await self._get(dict[str, Any], "openapi.json")

    @call
    async def ready(self) -> bool:
        """Whether reception can take calls now. It is asked once."""
        try:
            return (await self._send(Request("GET", "/readyz"))).status == 200
        except NoReply:
            return False
