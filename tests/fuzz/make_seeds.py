"""Writes a folder of valid inputs for each parser: python3 make_seeds.py FOLDER"""

import base64
import gzip
import io
import json
import struct
import sys
import zipfile
from pathlib import Path

FIXTURES = Path(__file__).parent.parent / "fixtures"
ONNX_CASES = Path("/usr/share/libonnx-testdata/data")
TEMPLATES = [
    "{% for m in messages if m.role != 'x' %}\n  {{- bos_token + m['content'] | trim -}} {# c #}"
    "{% if loop.last and not tools %}{% break %}{% elif loop.index0 % 2 %}a{% endif %}{% endfor %}",
    "{% set s = namespace(n=1.5, t='\\u00e9') %}{% for i in range(9, 0, -2) %}"
    "{% set s.t = s.t[::-1] * 2 ~ i // 2 %}{% else %}{{ raise_exception('no') }}{% endfor %}{{ s.t }}",
    "{% macro f(a, b=[1, (2,)]) %}{{ {'k': a, 2: b} | tojson(indent=2) | indent }}{% endmacro %}"
    "{% set x %}{{ f(none) }}{% endset %}{{ x.split('\\n', 2) if x is string else strftime_now('%d') }}",
    "{{ messages | selectattr('role', 'in', ['user']) | map(attribute='content') | sort | unique"
    " | join(',') | title | replace('a', '') | default(1) | int }}{{ messages[0] | dictsort | last }}",
    "{% for k, v in messages[-1].items() %}{{ v.strip('é ').upper().find(k) <= v | length }}"
    "{{ v.startswith(('a', k)) }}{{ v[1] }}{{ v.count('') }}{{ v | list | reverse }}{% endfor %}",
]


def members(name: str) -> dict[str, bytes]:
    with zipfile.ZipFile(FIXTURES / name) as archive:
        return {member: archive.read(member) for member in archive.namelist()}


def archived(npy: bytes, method: int) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        archive.writestr("x.npy", npy)
    return file.getvalue()


def tokenizers() -> list[bytes]:
    """Each is a tokenizer.json, a zero and a text."""

    def step(kind: str, **settings: object) -> dict[str, object]:
        return {"type": kind, **settings}

    tokens = ["<s>", "a", "b", "ab", "aa", "##b", "▁", "Ġ", "Ã", "©", "<0xC3>", "<0xA9>", "."]
    words = {"vocab": {token: n for n, token in enumerate(tokens)}, "unk_token": "<s>"}
    replace = step("Replace", pattern={"String": "▁"}, content=" ")
    split = step("Split", pattern={"Regex": r"(?i:'s)| ?[\w.]+|\s+(?!\S)"}, behavior="Isolated")
    texts = [{"Sequence": {"id": name}} for name in "AB"]
    strip = step("Strip", content=" ", start=1, stop=1)
    files = [
        {
            "model": step("BPE", **words, merges=["a b", ["a", "a"]], ignore_merges=True),
            "normalizer": step("NFKC"),
            "pre_tokenizer": step("Sequence", pretokenizers=[split, step("ByteLevel")]),
            "decoder": step("ByteLevel"),
            "added_tokens": [{"content": "<s>", "lstrip": True, "rstrip": True, "special": True}],
        },
        {
            "model": step("BPE", **words, merges=["a a"], byte_fallback=True, fuse_unk=True),
            "normalizer": step("Sequence", normalizers=[step("Prepend", prepend="▁"), replace]),
            "pre_tokenizer": step("Metaspace", replacement="▁", prepend_scheme="first"),
            "post_processor": step(
                "TemplateProcessing",
                single=[{"SpecialToken": {"id": "s"}}, texts[0]],
                pair=texts,
                special_tokens={"s": {"ids": [0]}},
            ),
            "decoder": step(
                "Sequence", decoders=[step("ByteFallback"), step("Fuse"), replace, strip]
            ),
            "eos_token": "</s>",
        },
        {
            "model": step("WordPiece", **words),
            "normalizer": step("BertNormalizer"),
            "pre_tokenizer": step("BertPreTokenizer"),
            "post_processor": step("BertProcessing", cls=["<s>", 0], sep=["<s>", 0]),
            "decoder": step("WordPiece"),
            "added_tokens_decoder": {"13": {"content": "É", "single_word": True}},
            "clean_up_tokenization_spaces": True,
        },
    ]
    text = "\0aaab <s> É e\u0301\u0323  中한 ab."
    return [(json.dumps(file, ensure_ascii=False) + text).encode() for file in files]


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
    tables += ("a,b,y\n1/31/2024,$5,x\nNA,(6),y\n", "a;b;y\nTrue;é;1\nno;;2\nTotal;;3\n")
    preprocessing = (
        b'{"kind":"table","shape":[1],"crop":1,"resizes":false,"from_bytes":false,"mean":[0.5],'
        b'"deviation":[2],"columns":["a"],"label":"y","decimal":",","classes":["cat"],'
        b'"target_mean":[],"target_deviation":[]}'
    )
    # Each is an array of a file's bytes, after the line of its npy header.
    pictures = {
        name: npy.split(b"\n", 1)[1]
        for name, npy in (members("pictures.npz") | members("picture_formats.npz")).items()
        if name.count(".") > 1 and not name.endswith(" pixels.npy")
    }
    endings = {
        "png": "png",
        "bmp": "bmp",
        "gif": "gif",
        "webp": "webp",
        "tiff": "tif",
        "netpbm": "pnm",
    }
    return {
        "npy": [*arrays, arrays[1].replace(b"<f4", b"<U1"), arrays[7].replace(b"|u1", b"|S1")],
        "npz": [archived(arrays[0], method) for method in (0, 8)]
        + [(FIXTURES / "compressed64.npz").read_bytes()],
        "csv": [(t + "\n" * n).encode(e) for t in tables for n in range(3) for e in ("u8", "u16")],
        "date": [b"2024-01-31T23:59:01.5+05:30", b"Wed, Jan 31, 2024 1:05 PM", b"31.01.24"],
        "idx": [idx, gzip.compress(idx)],
        "safetensors": [struct.pack("<Q", len(header)) + header + b"12345"],
        "shard_index": [b'{"metadata": {"total_size": 8}, "weight_map": {"a": "1", "b": "2"}}'],
        "picture": list(pictures.values()),
        **{
            parser: [file for name, file in pictures.items() if name.endswith(f".{ending}.npy")]
            for parser, ending in endings.items()
        },
        "names": ["a\tb\x1b[0m é \u2028 \U0001f408".encode()],
        "preprocessing": [preprocessing, preprocessing.replace(b"table", b"images")],
        "ledger": [base64.b64encode(struct.pack("<4Q", 2**64 - 1, 1, 4098, 8192))],
        "roles": [base64.b64encode(struct.pack("<QH", 7, 0x1B24))],
        "tokenizer": tokenizers(),
        "chat_template": [template.encode() for template in TEMPLATES],
        "onnx": [path.read_bytes() for path in sorted(ONNX_CASES.glob("*/*/model.onnx"))],
    }


if __name__ == "__main__":
    for parser, inputs in seeds().items():
        folder = Path(sys.argv[1], parser)
        folder.mkdir(parents=True, exist_ok=True)
        for number, contents in enumerate(inputs):
            (folder / f"seed{number}").write_bytes(contents)
