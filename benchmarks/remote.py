"""An object in another Python process, for peers that cannot share ours and for clean readings of memory."""

import os
import pickle
import pkgutil
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

THIS_PYTHON = shlex.quote(sys.executable)


class Remote:
    """`factory(*arguments)`, given as "module:name", in the interpreter that the command `python` starts."""

    def __init__(self, python: str, factory: str, *arguments: Any) -> None:
        self._process = subprocess.Popen(
            [*shlex.split(python), "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": str(Path(__file__).parent.parent)},
        )
        self._call(factory, *arguments)

    def _call(self, name: str, *arguments: Any) -> Any:
        pickle.dump((name, arguments), self._process.stdin, protocol=5)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def __getattr__(self, name: str) -> Any:
        return partial(self._call, name)

    def close(self) -> None:
        self._process.communicate()


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not mix with the answers.
    served = None
    while sys.stdin.buffer.peek(1):
        name, arguments = pickle.load(sys.stdin.buffer)
        if served is None:
            served, answer = pkgutil.resolve_name(name)(*arguments), None
        else:
            answer = getattr(served, name)(*arguments)
        pickle.dump(answer, answers, protocol=5)
        answers.flush()


if __name__ == "__main__":
    _serve()
