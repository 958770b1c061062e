"""Threads, Ctrl-C, forks, exit, and other libraries in the same process."""

import concurrent.futures
import itertools
import unittest

import numpy as np
from numpy.testing import assert_array_equal
from support import DEVICE, FIXTURES, LLAMA, load, needs, onnx_file, program


class Processes(unittest.TestCase):
    def assert_prints(self, expected: str, text: str, *arguments: object) -> None:
        ended = program(text, *arguments)
        self.assertEqual((ended.returncode, ended.stderr, ended.stdout.strip()), (0, "", expected))

    def test_threads_share_a_model(self) -> None:
        model = load("both")

        def serve(number: int) -> None:
            y = model.run({"a": np.full((1 + number % 5, 2), number, "f4")})["sum"]
            assert_array_equal(y, [[number + 10, number + 20]] * (1 + number % 5))

        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            list(pool.map(serve, range(400)))

    def test_another_thread_runs_during_a_call_and_ctrl_c_ends_it(self) -> None:
        # Each call would take minutes or for ever, and the timer needs the GIL.
        calls = {
            onnx_file("endless"): "run({'x': numpy.ones(1, 'f4')})",
            LLAMA: "generate(['a'] * 20000, temperature=0)",
            FIXTURES / "language/sentences": "embed(['a b c d'] * 3000000)",
        }
        for source, call in calls.items():
            text = f"""
                import ferry, numpy, os, signal, sys, threading, time
                model = ferry.load(*sys.argv[1:])
                answered = []
                signal.signal(signal.SIGUSR1, lambda *_: answered.append(ferry.devices()[0]))
                def press():
                    time.sleep(0.3)
                    os.kill(os.getpid(), signal.SIGUSR1)
                    while not answered:
                        time.sleep(0.01)
                    os.kill(os.getpid(), signal.SIGINT)
                signal.signal(signal.SIGINT, signal.default_int_handler)
                threading.Thread(target=press).start()
                try:
                    model.{call}
                except KeyboardInterrupt:
                    print(*answered)
                """
            with self.subTest(call):
                self.assert_prints("cpu", text, source, DEVICE)

    def test_ctrl_c_ends_tuning_and_the_model_goes_on(self) -> None:
        # A handler can tell that it was called during tuning, as ferry then refuses its call.
        text = """
            import ferry, numpy, signal, sys, tempfile
            def press_if_tuning(*_):
                try:
                    ferry.load("absent.onnx", "cpu")
                except ferry.FileError:
                    pass
                except ferry.Error:
                    signal.setitimer(signal.ITIMER_REAL, 0)
                    raise KeyboardInterrupt
            with tempfile.TemporaryDirectory() as cache:
                ferry.set_cache_folder(cache)
                signal.signal(signal.SIGALRM, press_if_tuning)
                signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
                try:
                    for size in (1536, 3072, 6144):
                        model = ferry.load(sys.argv[1], "cpu")
                        inputs = {"x": numpy.ones((size, size), "f4")}
                        for _ in range(30):
                            model.run(inputs)
                except KeyboardInterrupt:
                    print((model.run(inputs)["y"] == size).all())
            """
        self.assert_prints("True", text, onnx_file("square"))

    def test_exit_is_clean_while_threads_wait_to_tune(self) -> None:
        text = """
            import ferry, itertools, numpy, sys, threading, time
            ferry.set_cache_folder("/dev/null")
            ferry.set_deterministic(True)
            model = ferry.load(sys.argv[1], "cpu")
            def serve(first):
                for size in itertools.count(first):
                    model.run({"x": numpy.ones((size, size), "f4")})
            for first in (1500, 1600, 1700):
                threading.Thread(target=serve, args=[first], daemon=True).start()
            time.sleep(0.2)
            print("done")
            """
        self.assert_prints("done", text, onnx_file("square"))

    def test_exit_is_clean_while_threads_compute(self) -> None:
        text = """
            import ferry, numpy, sys, threading, time
            endless, echo, llama = (ferry.load(path, sys.argv[1]) for path in sys.argv[2:])
            inputs = {"x": numpy.ones(1, "f4")}
            def serve():
                while True:
                    echo.run(inputs)
            threading.Thread(target=serve, daemon=True).start()
            threading.Thread(target=endless.run, args=[inputs], daemon=True).start()
            kept = echo.run(inputs)
            stream = llama.stream("a", temperature=0)
            next(stream)
            print("done")
            """
        self.assert_prints("done", text, DEVICE, onnx_file("endless"), onnx_file("echo"), LLAMA)

    def test_a_forked_child_computes_and_exits(self) -> None:
        text = """
            import ferry, numpy, os, sys, threading, warnings
            warnings.simplefilter("ignore", DeprecationWarning)
            endless, twice = (ferry.load(path, "cpu") for path in sys.argv[1:])
            inputs = {"x": numpy.ones(1 << 20, "f4")}
            threading.Thread(target=endless.run, args=[{"x": inputs["x"][:1]}], daemon=True).start()
            twice.run(inputs)
            if os.fork() == 0:
                sys.exit(0 if twice.run(inputs)["y"].sum() == 1 << 21 else 1)
            print(os.wait()[1])
            """
        self.assert_prints("0", text, onnx_file("endless"), onnx_file("twice"))

    @needs("torch")
    @needs("onnxruntime")
    def test_lives_with_pytorch_and_onnx_runtime_in_any_order(self) -> None:
        uses = [
            "from ferry import load; import ferry",
            "import torch; assert (torch.ones(300, 300) @ torch.ones(300, 300)).min() == 300",
            "import onnxruntime; session = onnxruntime.InferenceSession(sys.argv[1])",
        ]
        comparison = """
import numpy
x = numpy.random.default_rng(0).random((64, 1, 28, 28), "f4")
model = ferry.load(sys.argv[1], "cpu")
inputs = {model.inputs[0].name: x}
ours, theirs = model.run(inputs)[model.outputs[0].name], session.run(None, inputs)[0]
try:
    model.run({})
except ferry.ShapeError:
    torch.testing.assert_close(torch.from_numpy(ours), torch.from_numpy(theirs), atol=1e-4, rtol=0)
    print(ferry.doctor()["devices"].keys() >= {"cpu"})
"""
        for order in itertools.permutations(uses):
            with self.subTest(order):
                text = "\n".join(["import sys", *order, comparison])
                self.assert_prints(
                    "True", text, FIXTURES.parents[1] / "examples/five_garments.onnx"
                )
