"""Writes CNTK's V1 format in any of its versions, which no release of CNTK that still runs can do."""

import struct

import numpy as np

CHANNELS_LAST, CHANNELS_FIRST = 0, 1


def text(value):
    return value.encode("utf-16-le") + b"\0\0"


def pack(layout, *values):
    return struct.pack("<" + layout, *values)


def shape(*column_major):
    return pack(f"I{len(column_major)}I", len(column_major), *column_major)


def flags(*values):
    return pack(f"Q{len(values)}?", len(values), *values)


def names(values):
    return pack("Q", len(values)) + b"".join(map(text, values))


class V1File:
    def __init__(self, version, dtype=np.float32):
        self.version, self.dtype, self.nodes = version, np.dtype(dtype), {}

    def since(self, version, payload):
        return payload if self.version >= version else b""

    def add(self, operation, *inputs, payload=b"", name=None):
        name = name or f"{operation}{len(self.nodes)}"
        self.nodes[name] = (operation, inputs, payload)
        return name

    def input(self, name, *column_major, sparse=False):
        rows = int(np.prod(column_major))
        channels, width, height = column_major if len(column_major) == 3 else (1, 1, rows)
        layout = shape(*column_major) if self.version >= 3 else pack("3Q", width, height, channels)
        payload = pack("2Q", rows, 0) + layout + self.since(8, pack("I", 1) + text("")) + self.since(10, pack("f", 0))
        return self.add("SparseInputValue" if sparse else "InputValue", payload=payload, name=name)

    def matrix(self, array, sparse=False):
        array = np.asarray(array, self.dtype).reshape(len(array), -1)
        head = text("BMAT") + pack("Q", self.dtype.itemsize) + text("unnamed")
        if not sparse:
            return b"d" + head + pack("i2Q", 0, *array.shape) + array.tobytes("F") + text("EMAT")
        columns, rows = array.T.nonzero()
        starts = np.searchsorted(columns, np.arange(array.shape[1] + 1))
        body = array[rows, columns].tobytes() + rows.tobytes() + starts.tobytes()
        return b"s" + head + pack("i3Q", 5, len(rows), *array.shape[::-1]) + body + text("EMAT")

    def parameter(self, array, sparse=False):
        """A vector or a matrix, as mathematics writes it."""
        size = np.reshape(array, (len(array), -1)).shape
        head = pack("f", 1) + shape(*size) if self.version >= 3 else pack("?2Q", True, *size)
        return self.add("LearnableParameter", payload=head + self.matrix(array, sparse))

    def times(self, a, b, operation="Times", extra=b""):
        return self.add(operation, a, b, payload=self.since(3, pack("Q", 1)) + self.since(12, pack("i", -1)) + extra)

    def delay(self, source, size, initial, operation="PastValue", name=None):
        layout = shape(size) if self.version >= 4 else pack("2Q", size, 0)
        return self.add(
            operation,
            source,
            payload=pack("i", 1) + layout + self.since(2, self.dtype.type(initial).tobytes()),
            name=name,
        )

    def window(self, kernel, maps, strides, padding, layout, pooling=0, sharing=(True,)):
        head = shape(*kernel) + shape(maps) + shape(*strides) + flags(*sharing) + flags(*padding) + shape(0) + shape(0)
        tail = self.since(9, b"\0") + self.since(20, shape(0)) + self.since(21, b"\0") + self.since(23, b"\0")
        return head + pack("2iQ", pooling, layout, 0) + tail

    def save(self, path, outputs=(), criteria=()):
        data = text("BCN") + self.since(2, text("BVersion") + pack("Q", self.version) + text("EVersion"))
        data += pack("Q", len(self.nodes)) + text("BNodeList")
        precision = self.since(7, text({2: "half", 4: "float", 8: "double"}[self.dtype.itemsize]))
        for name, (operation, _, payload) in self.nodes.items():
            data += precision + text(operation) + text(name) + payload
        data += text("ENodeList") + text("BRelation")
        data += b"".join(text(name) + names(inputs) for name, (_, inputs, _) in self.nodes.items())
        data += text("ERelation") + text("BRootNodes")
        criterion = "CriteriaNodes" if self.version == 1 else "CriterionNodes"
        for group, members in {
            "FeatureNodes": (),
            "LabelNodes": (),
            criterion: criteria,
            "OutputNodes": outputs,
        }.items():
            data += text("B" + group) + names(members) + text("E" + group)
        path.write_bytes(data + text("ERootNodes") + text("ECN"))
        return path
