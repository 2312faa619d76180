"""A CLI's interactive screen, in a pseudo-terminal."""

import contextlib
import fcntl
import os
import re
import select
import struct
import subprocess
import termios
import threading
import time

from harnesses import LIMIT_S

ESCAPE, ENTER = "\x1b", "\r"
CONTROL_SEQUENCE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)|[()][0-9A-Z]|[^\[\]])")
# A screen waits for the answers to these: where the cursor is, and what kind of terminal this is.
ANSWERS = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?62c"}


def squeezed(text):
    """A screen moves its cursor instead of printing spaces, so texts are compared without any."""
    return "".join(CONTROL_SEQUENCE.sub("", text).split())


class Terminal:
    def __init__(self, argv, cwd, env):
        self.master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", 50, 200, 0, 0))
        # With `--ctty`, closing the terminal hangs up on the program.
        streams = {"stdin": slave, "stdout": slave, "stderr": slave}
        env = env | {"TERM": "xterm-256color"}
        self.process = subprocess.Popen(["setsid", "--ctty", *argv], cwd=cwd, env=env, **streams)
        os.close(slave)
        self.printed, self.is_open = b"", True
        self.reader = threading.Thread(target=self.read, daemon=True)
        self.reader.start()

    def read(self):
        with contextlib.suppress(OSError):
            while self.is_open:
                if select.select([self.master], [], [], 0.05)[0]:
                    self.printed += (data := os.read(self.master, 65536))
                    for question, answer in ANSWERS.items():
                        os.write(self.master, answer * data.count(question))

    def text(self):
        """All that it has printed since the last key."""
        return squeezed(self.printed.decode(errors="replace"))

    def shows(self, text):
        return squeezed(text) in self.text()

    def wait_for(self, text):
        deadline = time.monotonic() + LIMIT_S
        while not self.shows(text):
            assert time.monotonic() < deadline and self.process.poll() is None, f"no {text!r} in: {self.text()}"
            time.sleep(0.05)

    def press(self, keys):
        self.printed = b""
        os.write(self.master, keys.encode())

    def answer(self, key, until):
        """A dialog ignores keys in its first moments."""
        deadline = time.monotonic() + LIMIT_S
        self.printed = b""
        while not until():
            assert time.monotonic() < deadline, self.text()
            os.write(self.master, key.encode())
            for _ in range(40):
                time.sleep(0 if until() else 0.05)

    def say(self, line):
        """An Enter that comes with the text would count as pasted."""
        self.press(line)
        self.wait_for(line[-1])
        time.sleep(0.3)
        self.press(ENTER)

    def close(self):
        if self.is_open:
            self.is_open = False
            self.reader.join()
            os.close(self.master)
