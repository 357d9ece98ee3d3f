from typing import Annotated

from pydantic import Field, PositiveInt, SecretStr

from retoma.settings import CommaList, Settings


class ReceptionSettings(Settings):
    app: CommaList = Field(default_factory=list)
    api_key: Annotated[SecretStr, Field(min_length=16)]
    # Unfinished processes of one type, past which more of that type are refused.
    max_backlog: PositiveInt = 5_000_000
