"""Reading what a form sent, and saying what is wrong with it."""

from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, TypeVar

from fastapi import Depends, Request
from pydantic import BaseModel, ValidationError
from starlette.datastructures import FormData, UploadFile

from gemmtune.errors import GemmtuneError, Refused
from gemmtune.model import Settings, explain
from gemmtune.service.errors import HttpError, as_http_error
from gemmtune.service.pages.wording import FIELDS, reworded

Model = TypeVar("Model", bound=BaseModel)
Typed = Mapping[str, str]

# What a form is shown again for, with `complaint` above it.
REFUSALS = (GemmtuneError, HttpError)
_MAX_NAME_CHARS = 200


@dataclass(frozen=True, slots=True)
class Upload:
    name: str
    content: bytes


async def _form(request: Request) -> AsyncIterator[FormData]:
    async with request.form(max_files=1, max_fields=20) as form:
        yield form


Posted = Annotated[FormData, Depends(_form)]


def uploaded(form: FormData) -> Upload | None:
    """The form's file. With none chosen, a browser sends one without a name."""
    upload = form.get("file")
    if not isinstance(upload, UploadFile) or not upload.filename:
        return None
    name = "".join(filter(str.isprintable, upload.filename[:_MAX_NAME_CHARS]))
    return Upload(name, upload.file.read())


def filled_in(fields: Mapping[str, object], names: Iterable[str]) -> dict[str, str]:
    """The named text fields that are not blank: a browser sends the blank ones too."""
    texts = ((name, fields.get(name)) for name in names)
    return {name: text.strip() for name, text in texts if isinstance(text, str) and text.strip()}


def validated(model: type[Model], fields: Mapping[str, object]) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise Refused(explain(error, FIELDS)) from error


def tuning_settings(typed: Typed, usual: Settings) -> Settings:
    return validated(Settings, {**dict(usual), **filled_in(typed, ["budget_s", "providers"])})


def complaint(error: Exception) -> tuple[int, str]:
    """The status and the sentence for a form that is refused."""
    refusal = as_http_error(error)
    return refusal.status_code, reworded(refusal.detail)
