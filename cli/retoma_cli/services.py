from enum import StrEnum


class Service(StrEnum):
    RECEPTION = "reception"
    PROCESSOR = "processor"
    CONTINGENCY = "contingency"
    PENDENCY = "pendency"

    @property
    def default_port(self) -> int:
        return 8080 + list(Service).index(self)
