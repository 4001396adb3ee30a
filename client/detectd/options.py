"""The options of a request."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, SkipValidation, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from detectd.errors import InvalidRequestError
from detectd.schema import Fraction, first_fault

Count = Annotated[int, Field(ge=0, lt=2**31)]


@with_config(ConfigDict(extra="forbid"))
class Options(TypedDict, total=False):
    """An option that is left out, or None, takes the model's default."""

    confidence: Fraction | None
    iou: Fraction | None
    max_detections: Count | None
    classes: SkipValidation[str | int | Iterable[str | int] | None]
    agnostic: bool | None
    multi_label: bool | None
    masks: Literal["none", "rle", "polygon"] | None
    tile: Annotated[Count, Field(strict=True)] | None


_OPTIONS = TypeAdapter(Options)


def checked(options: Options) -> dict[str, Any]:
    """Return the options that are set, with `classes` as a list of strings."""
    try:
        valid = _OPTIONS.validate_python(options)
    except ValidationError as error:
        raise InvalidRequestError(first_fault(error)) from None
    given: dict[str, Any] = {name: value for name, value in valid.items() if value is not None}
    if "classes" in given:
        one = isinstance(given["classes"], str) or not isinstance(given["classes"], Iterable)
        given["classes"] = [str(name) for name in ([given["classes"]] if one else given["classes"])]
        if not given["classes"]:
            raise InvalidRequestError("classes: the list is empty; pass None for every class")
    return given
