"""How much one source may hold. The defaults are for a user's own files; the service sets lower ones."""

from dataclasses import dataclass

from gemmtune.formats.readers.errors import TooLarge

MAX_PROBLEMS = 1_000_000


@dataclass(frozen=True, slots=True)
class Limits:
    """None means no limit. Bytes and lines are counted after unpacking."""

    max_bytes: int | None = None
    max_lines: int | None = None
    max_line_chars: int | None = None  # past this the source is refused, and not only the line skipped
    max_json_objects: int | None = None  # objects and lists, in a document that is parsed whole
    max_problems: int = MAX_PROBLEMS

    def check_json(self, text: str) -> None:
        """Before parsing, which turns each `{}` into 70 bytes and a row to be judged."""
        most = self.max_json_objects
        if most is not None and text.count("{") + text.count("[") > most:
            raise TooLarge(f"its JSON has more than {most:,} objects and lists; send it in parts")


OWN_FILES = Limits()
