"""Generation and embeddings, on models with random weights."""

import json
import random
import threading
import unittest
from typing import Any

import numpy as np
from numpy.testing import assert_allclose
from support import DEVICE, FIXTURES, LLAMA, command

import ferry

GREEDY: dict[str, Any] = {"max_tokens": 7, "temperature": 0}


class Generation(unittest.TestCase):
    model: ferry.Model

    @classmethod
    def setUpClass(cls) -> None:
        cls.model = ferry.load(LLAMA, DEVICE, dtype="f32")

    def test_agrees_with_the_command(self) -> None:
        flags = "--max-tokens 7 --temperature 0 --dtype f32 --json --device".split()
        cases: list[tuple[Any, list[str]]] = [
            ({}, []),
            ({"raw": True}, ["--raw"]),
            ({"system": "é"}, ["--system", "é"]),
        ]
        for options, more in cases:
            with self.subTest(options):
                expected = json.loads(
                    command("generate", LLAMA, "bc", *flags, DEVICE, *more).stdout
                )
                text = self.model.generate("bc", **GREEDY, **options)
                self.assertEqual(text, expected["text"])
                for key in ("prompt_ids", "ids", "finish"):
                    self.assertEqual(getattr(text, key), expected[key])

    def test_takes_messages_and_lists(self) -> None:
        alone = [self.model.generate(prompt, system="s", **GREEDY) for prompt in ("a", "bc")]
        self.assertEqual(self.model.generate(("a", "bc"), system="s", **GREEDY), alone)
        chat = self.model.generate([{"role": "user", "content": "a"}], system="s", **GREEDY)
        self.assertEqual((chat.prompt_ids, chat.ids), (alone[0].prompt_ids, alone[0].ids))
        self.assertEqual(self.model.generate([]), [])

    def test_samples_anew_unless_it_is_seeded(self) -> None:
        def sample(**options: Any) -> list[int]:
            return self.model.generate("a", max_tokens=12, temperature=5, top_k=0, **options).ids

        self.assertEqual(sample(seed=1), sample(seed=np.int64(1)))
        random.seed(0)
        first, second = sample(), sample()
        self.assertNotEqual(first, second)
        random.seed(0)
        self.assertEqual(sample(), first)

    def test_streams_the_same_text(self) -> None:
        pieces = list(self.model.stream("a", max_tokens=20, temperature=0))
        self.assertGreater(len(pieces), 1)
        self.assertEqual("".join(pieces), self.model.generate("a", max_tokens=20, temperature=0))

    def test_a_stream_that_is_closed_leaves_no_thread(self) -> None:
        stream = self.model.stream("a", temperature=0)
        next(stream)
        stream.close()
        for thread in threading.enumerate():
            if thread.name == "ferry-stream":
                thread.join(60)
                self.assertFalse(thread.is_alive())

    def test_has_the_sizes_of_its_config(self) -> None:
        config = json.loads((LLAMA / "config.json").read_text())
        self.assertEqual(self.model.context_length, config["max_position_embeddings"])
        self.assertEqual(self.model.vocabulary_size, config["vocab_size"])

    def test_a_limit_may_be_any_size(self) -> None:
        options: Any = {"temperature": 1, "seed": 1, "max_tokens": 5}
        self.assertEqual(
            self.model.generate("a", top_k=2**64 - 1, **options).ids,
            self.model.generate("a", top_k=0, **options).ids,
        )

    def test_a_bad_option_of_loading_is_no_fault_of_a_file(self) -> None:
        with self.assertRaisesRegex(ferry.Error, "revision") as caught:
            ferry.load(LLAMA, DEVICE, revision=3)  # type: ignore[arg-type]
        self.assertIs(type(caught.exception), ferry.Error)

    def test_bad_requests_name_their_cause(self) -> None:
        chat = [{"role": "user", "content": "a"}]
        cases: list[tuple[Any, dict[str, Any], type[Exception], str]] = [
            ("a", {"max_new_tokens": 1}, TypeError, "no option max_new_tokens"),
            (b"a", {}, TypeError, "A prompt is"),
            ([1, 2], {}, TypeError, "A prompt is"),
            ("a", {"temperature": -1}, ferry.Error, "temperature"),
            ("a", {"max_tokens": 1.5}, ferry.Error, "max_tokens"),
            (chat, {"raw": True}, ferry.Error, "raw"),
            ([{"role": "user"}], {}, ferry.Error, "content"),
            ("a " * 10000, {}, ferry.Error, "context"),
        ]
        for prompt, options, kind, message in cases:
            for function in (self.model.generate, self.model.stream):
                with self.subTest(message), self.assertRaisesRegex(kind, message) as caught:
                    list(function(prompt, **options))
                self.assertIs(type(caught.exception), kind)
        with self.assertRaisesRegex(ferry.Error, "is a language model"):
            self.model.run({})


class Embeddings(unittest.TestCase):
    def test_agree_with_the_command(self) -> None:
        folder, texts = FIXTURES / "language/sentences", ["a", "bc d", "é"]
        printed = command("embed", folder, *texts, "--json", "--dtype", "f32", "--device", DEVICE)
        expected = json.loads(printed.stdout)["embeddings"]
        model = ferry.load(folder, DEVICE, dtype="f32")
        self.assertEqual((model.device, model.dtype), (DEVICE, "f32"))
        vectors = model.embed(iter(texts))
        self.assertEqual(vectors.dtype, np.float32)
        self.assertTrue(vectors.flags.writeable)
        assert_allclose(vectors, expected, atol=1e-5)
        assert_allclose(model.embed("bc d"), expected[1], atol=1e-5)
        self.assertEqual(model.embed([]).shape, (0, len(expected[0])))
        self.assertRaisesRegex(ValueError, "null", model.embed, ["a\0b"])
        self.assertRaisesRegex(ferry.Error, "generate text", model.generate, "a")
