"""The command `ferry`, which is the program that lies in this package."""

import os
import signal
import sys


def main() -> None:
    program = os.path.join(os.path.dirname(__file__), "bin", "ferry")
    # Python ignores these, and a program inherits that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # NVIDIA's wheels are looked for in the Pythons on PATH, and this one need not have been
    # activated.
    folders = [*os.get_exec_path(), os.path.join(sys.prefix, "bin")]
    os.execve(program, [program, *sys.argv[1:]], os.environ | {"PATH": os.pathsep.join(folders)})


if __name__ == "__main__":
    main()
