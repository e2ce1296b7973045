"""Values from a checkpoint's JSON files, with errors that say where each one is."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_REQUIRED: Any = object()
_KINDS = {
    bool: "true or false",
    int: "a whole number",
    str: "a string",
    list: "a list",
    dict: "an object",
}


def lacking(place: object, scheme: str) -> ValueError:
    return ValueError(f"{place}: matfuse cannot load {scheme}")


class Settings:
    """One JSON object, or several, of which the first that has a key gives its value."""

    def __init__(self, objects: dict[str, dict[str, Any]]) -> None:
        self.objects = objects  # by their places
        self.place = next(iter(objects))

    @classmethod
    def read(cls, path: Path) -> Settings:
        try:
            values = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} is not valid JSON: {error}") from None
        if not isinstance(values, dict):
            raise ValueError(f"{path} must hold a JSON object")
        return cls({str(path): values})

    def __or__(self, defaults: Settings) -> Settings:
        return Settings(self.objects | defaults.objects)

    def __iter__(self) -> Iterator[str]:
        return iter(self.objects[self.place])

    def _find(self, keys: tuple[str, ...]) -> list[tuple[str, Any]]:
        """The place and the value of each key that is set. Null is as good as absent."""
        return [
            (f"{place}: {key}", values[key])
            for place, values in self.objects.items()
            for key in keys
            if values.get(key) is not None
        ]

    def get(self, kind: type, *keys: str, default: Any = _REQUIRED) -> Any:
        """The value of the first of `keys`, which are different tools' names for one setting."""
        for place, value in self._find(keys):
            if kind is int and isinstance(value, float) and value.is_integer():
                return int(value)
            if kind not in (object, type(value)):
                raise ValueError(f"{place} is {json.dumps(value)}, but must be {_KINDS[kind]}")
            return value
        if default is _REQUIRED:
            raise ValueError(f"{self.place}: {keys[0]} is missing")
        return default

    def word(self, *keys: str, default: Any = _REQUIRED) -> str:
        """A choice among names. The tensors cannot show that one is wrong, so files must agree."""
        word: str = self.get(str, *keys, default=default).strip().lower()
        found = self._find(keys)
        for place, value in found[1:]:
            if str(value).strip().lower() != word:
                raise ValueError(f"{found[0][0]} is {word!r}, but {place} is {value!r}")
        return word

    def strings(self, key: str, default: Any = _REQUIRED) -> list[str]:
        values: list[str] = self.get(list, key, default=default)
        if not all(isinstance(value, str) for value in values):
            raise ValueError(f"{self.place}: {key} must be a list of strings")
        return values

    def part(self, *keys: str) -> Settings | None:
        """The object under a key, unless it is absent or empty."""
        values = self.get(dict, *keys, default=None)
        return Settings({self._find(keys)[0][0]: values}) if values else None

    def pattern(self, text: str) -> re.Pattern[str]:
        try:
            return re.compile(text)
        except re.error as error:
            raise ValueError(f"{self.place}: {text!r} is no regular expression: {error}") from None

    def refuse(self, schemes: dict[str, str]) -> None:
        """Raises if one of the keys is on. Each comes with the name of what it asks for."""
        for key, scheme in schemes.items():
            for place, value in self._find((key,)):
                if value:
                    raise lacking(place, scheme)
