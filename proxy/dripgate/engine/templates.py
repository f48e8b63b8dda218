"""Text with variables, such as `$host:$uri`."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Variable:
    """`name` has no `$`. In the result of a regex, it may be a capture's name or number."""

    name: str


@dataclass(frozen=True, slots=True)
class Template:
    text: str
    parts: tuple[str | Variable, ...]

    @property
    def variables(self) -> set[str]:
        return {part.name for part in self.parts if isinstance(part, Variable)}
