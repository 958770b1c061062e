"""Writes a folder of valid inputs for each parser: python3 make_seeds.py FOLDER"""

import gzip
import io
import json
import struct
import sys
import zipfile
from pathlib import Path

FIXTURES = Path(__file__).parent.parent / "fixtures"
ONNX_CASES = Path("/usr/share/libonnx-testdata/data")


def members(name: str) -> dict[str, bytes]:
    with zipfile.ZipFile(FIXTURES / name) as archive:
        return {member: archive.read(member) for member in archive.namelist()}


def archived(npy: bytes, method: int) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        archive.writestr("x.npy", npy)
    return file.getvalue()


def seeds() -> dict[str, list[bytes]]:
    arrays = list(members("stored.npz").values())
    idx = bytes([0, 0, 0x0B, 2]) + struct.pack(">2I2h", 1, 2, 256, -2)
    table = 'Pets\r\na,b,y\r\n"1,234.5",-2e3,"c""at"\r\n\r\n.5,1 000,1.5\r\n'
    tables = [table, ";a;b;y\n0;1.234;2,5;7\n", "1\t2\n3\t4\n"]
    header = json.dumps(
        {
            "__metadata__": {"format": "pt"},
            "a": {"dtype": "F16", "shape": [1, 2], "data_offsets": [0, 4]},
            "b": {"dtype": "BOOL", "shape": [], "data_offsets": [4, 5]},
        }
    ).encode()
    preprocessing = (
        b'{"kind":"table","shape":[1],"crop":1,"resizes":false,"from_bytes":false,"mean":[0.5],'
        b'"deviation":[2],"columns":["a"],"label":"y","decimal":",","classes":["cat"],'
        b'"target_mean":[],"target_deviation":[]}'
    )
    pictures = members("pictures.npz")
    return {
        "npy": [*arrays, arrays[1].replace(b"<f4", b"<U1"), arrays[7].replace(b"|u1", b"|S1")],
        "npz": [archived(arrays[0], method) for method in (0, 8)]
        + [(FIXTURES / "compressed64.npz").read_bytes()],
        "csv": [(t + "\n" * n).encode(e) for t in tables for n in range(3) for e in ("u8", "u16")],
        "idx": [idx, gzip.compress(idx)],
        "safetensors": [struct.pack("<Q", len(header)) + header + b"12345"],
        # Each is an array of a file's bytes, after the line of its npy header.
        "picture": [
            npy.split(b"\n", 1)[1] for name, npy in pictures.items() if name.count(".") > 1
        ],
        "preprocessing": [preprocessing, preprocessing.replace(b"table", b"images")],
        "onnx": [path.read_bytes() for path in sorted(ONNX_CASES.glob("*/*/model.onnx"))],
    }


if __name__ == "__main__":
    for parser, inputs in seeds().items():
        folder = Path(sys.argv[1], parser)
        folder.mkdir(parents=True, exist_ok=True)
        for number, contents in enumerate(inputs):
            (folder / f"seed{number}").write_bytes(contents)
