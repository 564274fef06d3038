"""Reads the text files of laboratory scanners: settings in INI form, and tables of numbers."""

import configparser
import math
import re
from pathlib import Path

# The scanners' programs write Windows' Western code page. Any bytes are valid Latin-1.
_ENCODING = "latin-1"
_LONGEST = 1 << 26  # characters. A table of 100,000 views has a tenth of that.
_LARGEST = 1e9  # No length, angle or count is larger, and products of a few such stay finite.
_SWITCH = {"on": True, "yes": True, "true": True, "off": False, "no": False, "false": False}


def lines_of(path: Path, most: int | None = None) -> list[str]:
    """The file's lines, or those in its first `most` characters."""
    with open(path, encoding=_ENCODING) as file:
        text = file.read(most or _LONGEST)
    if len(text) == _LONGEST:
        raise ValueError(
            f"{path} must be a scanner's text file, of under {_LONGEST} bytes; it has "
            f"{path.stat().st_size}. The file is probably damaged."
        )
    return text.split("\n")


def number_in(text: str, place: str, positive: bool = False) -> float:
    """The finite number that `text` spells. `place` names the file and the key or line."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not (1 / _LARGEST if positive else -_LARGEST) <= value <= _LARGEST:
        raise ValueError(
            f"{place} must be a {'positive ' * positive}number of a plausible size, with a point "
            f"for any decimals; got {text[:40]!r}. Correct it, or copy the file again."
        )
    return value


class Section:
    """The keys under one heading. They match in any letter case, and an empty value is absent."""

    def __init__(self, path: Path, name: str, values: dict[str, str]) -> None:
        self.path, self.name, self._values = path, name, values

    def __bool__(self) -> bool:
        return bool(self._values)

    def __contains__(self, key: str) -> bool:
        return bool(self.text(key))

    def place(self, key: str) -> str:
        """The start of a message about a key."""
        return f"{self.path}: {key} in [{self.name}]"

    def text(self, key: str, default: str = "") -> str:
        return self._values.get(_plain(key)) or default

    def number(self, key: str, default: float | None = None, positive: bool = False) -> float:
        if key in self:
            return number_in(self.text(key), self.place(key), positive)
        if default is None:
            raise ValueError(
                f"{self.place(key)} must be a number; it is missing. Add it, or copy the file "
                "again."
            )
        return default

    def positive(self, key: str, default: float | None = None) -> float:
        return self.number(key, default, positive=True)

    def count(self, key: str, default: int | None = None) -> int:
        value = self.positive(key, default)
        if value != int(value):
            raise ValueError(
                f"{self.place(key)} must be a whole number; got {self.text(key)!r}. Correct it, or "
                "copy the file again."
            )
        return int(value)

    def is_on(self, key: str, default: bool = False) -> bool:
        """The state of a switch, which is written as 1, True, YES, ON or "ON (3)"."""
        word = self.text(key).partition(" ")[0].lower()
        return _SWITCH[word] if word in _SWITCH else bool(self.number(key, default))


class Settings:
    """An INI file. Indexing gives a `Section`, which is empty if the file has none of that name."""

    def __init__(self, path: Path, most: int | None = None) -> None:
        parser = configparser.ConfigParser(
            delimiters=["="], interpolation=None, strict=False, default_section="\n"
        )
        parser.optionxform = _plain  # type: ignore[assignment, method-assign]
        parser.read_file(_ini_lines(lines_of(path, most)))
        self.path, self._parser = path, parser

    def __getitem__(self, name: str) -> Section:
        has_it = self._parser.has_section(_plain(name))
        return Section(self.path, name, dict(self._parser[_plain(name)]) if has_it else {})

    def required(self, name: str, kind: str) -> Section:
        """The section that marks this as a file of some kind."""
        if not (section := self[name]):
            raise ValueError(
                f"{self.path} must be {kind}, in Latin-1 text with keys under [{name}]; it has "
                "none. Name the file that the scanner wrote, or copy it again."
            )
        return section


def _plain(name: str) -> str:
    return " ".join(name.lower().split())


def _ini_lines(lines: list[str]) -> list[str]:
    """Only the headings and the keys, since operators' comments may run over several lines."""
    kept = ["[before the first heading]"]
    for line in map(str.strip, lines):
        # An editor may put a mark of three bytes before the first heading.
        if heading := re.match(r"[^\x00-\x7f]{0,3}\[\s*([^\]\s][^\]]*)\]", line):
            kept.append(f"[{_plain(heading[1])}]")
        elif line[:1].isalnum() and "=" in line:
            key, _, value = line.partition("=")
            kept.append(f"{_plain(key)}={value}")
    return kept
