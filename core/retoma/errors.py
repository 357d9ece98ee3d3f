class SetupError(Exception):
    """Something that only the operator can mend. The message says what, and needs no traceback."""


class LostEvents(SetupError):
    def __init__(self, topic: str | None, partition: int | None) -> None:
        super().__init__(
            f"Kafka has lost events: partition {partition} of {topic} no longer has what the tables were "
            "built from. Restore Kafka, or run `retoma rebuild --accept-loss` to have lost steps run again."
        )
