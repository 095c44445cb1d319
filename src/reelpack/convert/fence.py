"""Keeps the paths that label files hold inside the source."""

import posixpath
import re

from reelpack.convert.folders import Folder, real_path, way_down
from reelpack.errors import InputError
from reelpack.storage import Location


class Fence:
    """Turns the paths that label files hold into locations inside `top`."""

    def __init__(self, top: Location) -> None:
        self._top, self._prefix = top, real_path(top).rstrip("/") + "/"
        self._folders: dict[Location, Folder] = {}

    def resolve(self, base: Location, written: str) -> Location:
        path = written.replace("\\", "/")
        if path and "\0" not in path and not re.match(r"/|[A-Za-z]:", path):
            way = posixpath.normpath("/".join([*way_down(self._top, base), path]))
            location = self._top if way == "." else self._top / way
            if way.partition("/")[0] != ".." and f"{real_path(location)}/".startswith(self._prefix):
                return location
        raise InputError(
            f"the path {written!r:.200} leads outside the source, {self._top}, itself or by a link; "
            "put the file inside, and name it by a relative path"
        )

    def file(self, named: Location) -> Location | None:
        """The file at a resolved location, in any letter case. Each folder is listed once."""
        found = self._folders.setdefault(named.parent, Folder(named.parent)).file(named.name)
        return found if found is None or found == named else self.resolve(found.parent, found.name)
