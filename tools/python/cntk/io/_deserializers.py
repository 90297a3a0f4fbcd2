"""Descriptions of files, in the keys of docs/readers.md. Nothing is opened until a MinibatchSource is made."""

import math
import os
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from cntk.variables import Record

_Path = str | os.PathLike[str]
_LONGEST = 65535
_DEFAULTS: dict[str, object] = {"stream_alias": None, "is_sparse": False, "max_sequence_length": _LONGEST}

#: A stream called "items" hides that method, so the functions below copy this to a plain dictionary.
StreamDefs = Record


def StreamDef(
    field: str | None = None,
    shape: int | Sequence[int] | None = None,
    is_sparse: bool = False,
    transforms: Sequence[Mapping[str, Any]] | None = None,
    context: tuple[int, int] | None = None,
    scp: _Path | None = None,
    mlf: _Path | Sequence[_Path] | None = None,
    broadcast: bool | None = None,
    defines_mb_size: bool = False,
    max_sequence_length: int = _LONGEST,
) -> Record:
    """One stream of a file, which calls it `field`. With `defines_mb_size`, its frames are what a minibatch counts.

    `transforms` is for images. `scp`, `context` (frames before and after) and `broadcast` (one frame for a whole
    utterance) are for HTK's features, and `mlf` for its labels.
    """
    optional = {
        "dim": shape,
        "transforms": transforms,
        "context": context,
        "scp": scp,
        "mlf": mlf,
        "broadcast": broadcast,
    }
    return Record(
        stream_alias=field,
        is_sparse=is_sparse or mlf is not None,
        defines_mb_size=bool(defines_mb_size),
        max_sequence_length=max_sequence_length,
        **{key: value for key, value in optional.items() if value is not None},
    )


class Deserializer(dict[str, Any]):
    """A deserialiser's section of a reader. More keys may be put in."""

    def __init__(self, kind: str, **keys: object) -> None:
        super().__init__(type=kind, input={}, **keys)
        self.shapes: dict[str, Sequence[int]] = {}
        self.hidden: set[str] = set()

    def add(
        self, name: str, stream: Mapping[str, Any], needs: Sequence[str], takes: Sequence[str] = ()
    ) -> dict[str, Any]:
        """Checks a stream's arguments, and returns its section."""
        spelled = {"stream_alias": "field", "dim": "shape"}
        for key in needs:
            if stream.get(key) is None:
                raise ValueError(f"{self['type']}: the stream {name!r} needs `{spelled.get(key, key)}`")
        for key, value in stream.items():
            if key not in (*needs, *takes, "defines_mb_size") and value != _DEFAULTS.get(key):
                raise ValueError(
                    f"{self['type']} does not take `{spelled.get(key, key)}`, which the stream {name!r} has"
                )
        section: dict[str, Any] = {"definesMBSize": True} if stream.get("defines_mb_size") else {}
        self["input"][name] = section
        if isinstance(stream.get("dim"), Sequence) and "context" not in stream:
            self.shapes[name] = stream["dim"]
        return section


def _size(stream: Mapping[str, Any]) -> int:
    return int(math.prod(stream["dim"]) if isinstance(stream["dim"], Sequence) else stream["dim"])


def CTFDeserializer(filename: _Path, streams: Mapping[str, Record]) -> Deserializer:
    """CNTK's text format."""
    result = Deserializer("CNTKTextFormatDeserializer", file=os.fspath(filename))
    for name, stream in dict(streams).items():
        section = result.add(name, stream, ["stream_alias", "dim"], ["is_sparse"])
        section.update(
            alias=stream["stream_alias"], dim=_size(stream), format="sparse" if stream["is_sparse"] else "dense"
        )
    return result


def CBFDeserializer(filename: _Path, streams: Mapping[str, Record] | None = None) -> Deserializer:
    """CNTK's binary format. The file describes its streams, so `streams` is needed only to rename them."""
    result = Deserializer("CNTKBinaryFormatDeserializer", file=os.fspath(filename))
    for name, stream in dict(streams or {}).items():
        section = result.add(name, stream, [], ["stream_alias", "dim", "is_sparse"])
        section.update(alias=stream["stream_alias"] or name, **({"dim": _size(stream)} if "dim" in stream else {}))
    return result


def _image_shape(transforms: Sequence[Mapping[str, Any]]) -> tuple[int, int, int] | None:
    channels, size = 3, None
    for transform in transforms:
        if transform["type"] == "Scale":
            channels, size = transform["channels"], (transform["height"], transform["width"])
        elif transform["type"] == "Crop":
            size = transform["cropSize"][::-1] if min(transform["cropSize"]) > 0 else None
    return None if size is None else (channels, size[0], size[1])


def _images(kind: str, filename: _Path, streams: Mapping[str, Record]) -> Deserializer:
    result = Deserializer(kind, file=os.fspath(filename))
    fields = sorted(str(stream["stream_alias"]) for stream in dict(streams).values())
    if fields not in (["image"], ["image", "label"]):
        raise ValueError(
            f"{kind} takes a stream with field='image', and one with field='label' or none; found {fields}"
        )
    for name, stream in dict(streams).items():
        if stream["stream_alias"] == "label":
            result.add(name, stream, ["stream_alias", "dim"], ["is_sparse"])["labelDim"] = _size(stream)
            continue
        section = result.add(name, stream, ["stream_alias"], ["transforms", "dim"])
        transforms = stream.get("transforms", [])
        section["transforms"] = [*map(dict, transforms), {"type": "Transpose"}]
        if shape := _image_shape(transforms):
            if "dim" in stream and _size(stream) != math.prod(shape):
                raise ValueError(f"{kind}: the transforms give {name!r} the shape {shape}, not {stream['dim']}")
            result.shapes[name] = shape
    if fields == ["image"]:
        # The map has labels even so.
        result.hidden.add(unwanted := f"labels {uuid.uuid4()}")
        result["input"][unwanted] = {"labelDim": 2**31 - 1}
    return result


def ImageDeserializer(filename: _Path, streams: Mapping[str, Record]) -> Deserializer:
    """Images that a map lists, a path and a label on each line. A sample is [blue, green and red, height, width]."""
    return _images("ImageDeserializer", filename, streams)


def Base64ImageDeserializer(filename: _Path, streams: Mapping[str, Record]) -> Deserializer:
    """A label and an image in base64 on each line."""
    return _images("Base64ImageDeserializer", filename, streams)


def HTKFeatureDeserializer(streams: Mapping[str, Record]) -> Deserializer:
    """Speech features, in the files that each stream's `scp` lists."""
    result = Deserializer("HTKFeatureDeserializer")
    for name, stream in dict(streams).items():
        result.add(name, stream, ["scp", "dim"], ["context", "broadcast"]).update(
            scpFile=os.fspath(stream["scp"]),
            dim=_size(stream),
            contextWindow=list(stream.get("context", (0, 0))),
            expandToUtterance=bool(stream.get("broadcast")),
        )
    return result


def HTKMLFDeserializer(
    label_mapping_file: _Path, streams: Mapping[str, Record], phoneBoundaries: bool = False
) -> Deserializer:
    """A label for each frame, from master label files. `phoneBoundaries` marks each label's first frame, for CTC."""
    result = Deserializer("HTKMLFDeserializer")
    for name, stream in dict(streams).items():
        section = result.add(name, stream, ["mlf", "dim"], ["is_sparse"])
        files = stream["mlf"] if isinstance(stream["mlf"], list | tuple) else [stream["mlf"]]
        paths = [os.fspath(path) for path in files]
        section.update({"mlfFile": paths[0]} if len(paths) == 1 else {"mlfFileList": paths})
        section.update(
            labelDim=_size(stream),
            labelMappingFile=os.fspath(label_mapping_file),
            phoneBoundaries=bool(phoneBoundaries),
        )
    return result
