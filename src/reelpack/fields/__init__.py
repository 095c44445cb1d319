"""The kinds of field: how each is checked, encoded, read and carried through a clip's geometry."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from reelpack.errors import DamagedError, VersionError
from reelpack.fields.array import Array
from reelpack.fields.base import Field
from reelpack.fields.boxes import Boxes
from reelpack.fields.camera import Intrinsics, Pose
from reelpack.fields.depth import Depth
from reelpack.fields.mask import Mask
from reelpack.fields.video import Video

_KINDS: dict[str, type[Field]] = {kind._kind: kind for kind in (Video, Depth, Mask, Boxes, Intrinsics, Pose, Array)}


def to_options(field: Field) -> dict[str, Any]:
    """A field as the manifest holds it."""
    return {"kind": field._kind, **dataclasses.asdict(field)}


def from_options(name: str, options: Mapping[str, Any]) -> Field:
    kind = _KINDS.get(str(options.get("kind")))
    if kind is None:
        raise VersionError(f"field {name!r} is of the kind {options.get('kind')!r}; upgrade reelpack to read it")
    try:
        return kind(**{own.name: options[own.name] for own in dataclasses.fields(kind) if own.name in options})
    except (ValueError, TypeError, OverflowError) as error:
        raise DamagedError(f"the manifest's field {name!r} is damaged ({error}); restore it from a copy") from error
