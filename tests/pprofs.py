"""Writes pprof's messages by hand, as another tool would."""

from collections.abc import Iterable, Sequence


def varint(number: int) -> bytes:
    number &= (1 << 64) - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def foreign(types: Sequence[str], samples: Iterable[tuple[Sequence[str], Sequence[int]]]) -> bytes:
    """Types are like "space/bytes". A sample is its functions, innermost first, and its values."""
    strings = {"": 0}
    functions: dict[str, int] = {}

    def string(text: str) -> int:
        return strings.setdefault(text, len(strings))

    parts = [
        field(1, field(1, string(name)) + field(2, string(unit)))
        for name, unit in (kind.split("/") for kind in types)
    ]
    for stack, values in samples:
        ids = [functions.setdefault(name, len(functions) + 1) for name in stack]
        parts.append(
            field(2, b"".join([*(field(1, n) for n in ids), *(field(2, v) for v in values)]))
        )
    for name, number in functions.items():
        parts.append(field(4, field(1, number) + field(4, field(1, number))))
        parts.append(field(5, field(1, number) + field(2, string(name))))
    return b"".join([*parts, *(field(6, text) for text in strings)])
