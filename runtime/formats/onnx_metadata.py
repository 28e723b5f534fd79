"""Read an ONNX file's metadata without the onnx package, which the edge install lacks.

The metadata says how the file must be opened, so it is needed before any back end has it. An ONNX
file is a protobuf message: a run of fields, each a number and a wire type, then its content.
"""

from collections.abc import Iterator

_METADATA_PROPS = 14  # the field of ModelProto
_KEY, _VALUE = 1, 2  # the fields of StringStringEntryProto
_VARINT, _WITH_LENGTH = 0, 2  # the only wire types that those two messages use


def read_metadata(model: bytes) -> dict[str, str]:
    """Return the model's metadata. Raise ValueError or IndexError if it is no ONNX model."""
    metadata = {}
    for number, content in _fields(memoryview(model)):
        if number == _METADATA_PROPS:
            entry = {inner: bytes(text).decode() for inner, text in _fields(content)}
            metadata[entry.get(_KEY, "")] = entry.get(_VALUE, "")
    return metadata


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Yield the number and the content of each field that has a length."""
    position = 0
    while position < len(message):
        tag, position = _varint(message, position)
        number, wire_type = divmod(tag, 8)
        if number == 0 or wire_type not in (_VARINT, _WITH_LENGTH):
            raise ValueError("it is in another format")
        length, position = _varint(message, position)
        if wire_type == _WITH_LENGTH:
            if position + length > len(message):
                raise ValueError("it is cut off")
            yield number, message[position : position + length]
            position += length


def _varint(message: memoryview, position: int) -> tuple[int, int]:
    """Return a number of up to ten bytes, seven bits in each, and the position after it."""
    value = 0
    for index in range(10):
        more, bits = divmod(message[position + index], 128)
        value += bits << 7 * index
        if not more:
            return value, position + index + 1
    raise ValueError("it is in another format")
