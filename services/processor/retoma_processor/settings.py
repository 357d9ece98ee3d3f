from typing import Annotated

from pydantic import Field, PositiveInt

from retoma.settings import CommaList, Settings
from retoma_processor.limits import Limit
from retoma_schemas.base import Name
from retoma_schemas.processes import MAX_DOCUMENT


class ProcessorSettings(Settings):
    app: CommaList = Field(default_factory=list)
    # A hand-over lists every running process in one record.
    pool_size: Annotated[PositiveInt, Field(le=50_000)] = 1000
    pool_bytes: Annotated[int, Field(ge=MAX_DOCUMENT)] = 64 * 2**20
    threads: PositiveInt = 64
    destinations: dict[Name, Limit] = Field(default_factory=dict)
