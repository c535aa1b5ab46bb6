"""The query parameters that lists share."""

from typing import Annotated

from pydantic import Field

from gemmtune.model import Value
from gemmtune.model.listing import MAX_PAGE
from gemmtune.model.value import Text

Limit = Annotated[int, Field(ge=1, le=MAX_PAGE)]


class Paging(Value):
    cursor: Text | None = Field(default=None, description="The `next` of the page before.")
    limit: Limit = 100
