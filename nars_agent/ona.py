"""One ONA shell, as a child process that ends with its owner, or that serves a worker's next run.

In `compare`, `exam` and the study, a worker passes its ONA processes on from run to run. That changes no result. A run
starts its own process on a Ray cluster, and with background facts, a transcript, `ONA_BINARY` or NARCA's presets.

A new process spends its start on page faults, and `*reset` takes a fifteenth of that time. It clears all but these:

- The count of matched concepts. It acts only where it exceeds 80 times the time: see `LATE_START`.
- The decision threshold and an imported stamp, which `_RESET` puts back.
- The volume and the chance and the range of babbling, which a reasoner sets first.
- The random generator. A reasoner babbles never or always, and with one operation, so no draw matters.
- The priming of questions, which is never changed, and the largest count of matches, which is only printed.
- Buffers that are written before they are read: the parser's, the selected events, and the marks of seen atoms.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import time
import warnings
import weakref
from contextlib import suppress
from copy import copy
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn, TextIO

import pexpect
from pexpect.fdpexpect import fdspawn

from berry_gym import spares

TIMEOUT = 8.0
"""Seconds of silence after which ONA counts as hung."""
_SLOWER = 30  # As its memory fills ONA slows down, so it may also take this many times its slowest answer.
START_TIMEOUT = 30.0
"""ONA clears 1 GB of memory before its first word."""
LATE_START = 10**8
"""The earliest time of a reusable ONA, new or not. ONA holds some times in 32 bits, so it cannot be much later.

A process is reused with up to as many matches. Its count then acts only if one run adds 79 times as many.
"""
_RESET = "*reset\n*decisionthreshold=0.501\n*stampimport=[0]\n*stats\n"
_MATCHES = re.compile(r"countConceptsMatchedTotal:\s*(\d+)")
# ONA's echo is longer than what it was sent. While this little is unanswered, neither pipe can fill and block a write.
_UNANSWERED_BYTES = 8192
# The package's version 0.9.2 is not ONA's tag v0.9.2, which builds another program.
_INSTALL_HINT = (
    "Build one for this machine with `pip install --force-reinstall --no-binary ona ona==0.9.2`, "
    "and leave ONA_BINARY unset, or set it to a build of that package's source."
)
CLOSED = "This ONA has been closed. Make a new agent, or load a saved one."
FORKED = (
    "This agent was made in another process, which shares its ONA with this one. "
    "In a forked process, make a new agent, or load a saved one."
)


class OnaError(RuntimeError):
    """The ONA program is missing, has died, hangs or is full, or its agent is closed or in another process.

    ONA counts as hung after 8 seconds of silence, or 30 times its slowest answer if that is longer. It is full at
    65,000 names, and the agent can then still be saved. If the process behind `frozen` or `ask` dies, the next call
    starts a new one.
    """


def find_binary() -> str:
    """The program that `ONA_BINARY` names, or else the one in the `ona` package."""
    if named := os.environ.get("ONA_BINARY"):
        if found := shutil.which(named):
            return str(Path(found).absolute())
        raise OnaError(f"ONA_BINARY is {named!r}, which is not a program. Correct it, or unset it to use `ona`'s.")
    package = find_spec("ona")
    # The package's `NAR` command is a wrapper that would leave this program running.
    if package and package.origin and (binary := Path(package.origin).parent / "NAR" / "NARexe").is_file():
        return str(binary)
    raise OnaError(f"The ONA binary is missing. {_INSTALL_HINT}")


class Ona:
    """An ONA process. Lines are sent as they are: checking them is the caller's job."""

    def __init__(self, transcript: TextIO | None = None) -> None:
        spares.close_all()  # So a worker needs no more memory than its largest run.
        self.binary = find_binary()
        self._is_custom = bool(os.environ.get("ONA_BINARY"))
        try:
            # Pipes, as a terminal damages long lines; ONA exits when they close, even if its parent is killed.
            # Its own session keeps Ctrl-C from it, so that what it has learned can still be saved.
            self._process = subprocess.Popen(
                [self.binary, "shell"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                start_new_session=True,
            )
        except OSError as error:
            raise OnaError(f"{self.binary} does not run here ({error.strerror}). {_INSTALL_HINT}") from None
        self._owner = os.getpid()
        self._stop = weakref.finalize(self, _stop, self._process, self._owner)
        assert self._process.stdin and self._process.stdout
        self._input = self._process.stdin
        self._output = fdspawn(self._process.stdout.fileno(), use_poll=True)
        self._transcript = transcript
        self._unanswered = ""
        self._exchanges = 0
        self._slowest = 0.0
        self._failure = CLOSED
        self._is_reusable = False
        try:
            self.exchange("", START_TIMEOUT)
        except OnaError as error:
            raise OnaError(f"{self.binary} does not answer as an ONA shell. {_INSTALL_HINT}\n{error}") from None
        if self._is_custom:
            self._check_version()

    @classmethod
    def reusable(cls) -> Ona:
        """An empty ONA, which may have served an earlier run. The caller must keep its time from `LATE_START` up."""
        if os.environ.get("ONA_BINARY"):  # Another build's `*reset` may keep more.
            return cls()
        ona = spares.take(cls)
        if ona and not ona._reset():
            ona.close()
            ona = None
        ona = ona or cls()
        ona._is_reusable = True
        return ona

    @property
    def version(self) -> str:
        """ONA does not state its version, so a binary of the user's goes by its digest."""
        if self._is_custom:
            return f"ONA_BINARY with SHA-256 {hashlib.sha256(Path(self.binary).read_bytes()).hexdigest()[:16]}"
        return version("ona")

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def alive(self) -> bool:
        return self._stop.alive

    def send(self, text: str) -> None:
        """Send lines and go on while ONA reads them. A fault shows at the next exchange."""
        if len(self._unanswered) + len(text) > _UNANSWERED_BYTES:
            self.exchange(text)
        else:
            self._write(text)

    def exchange(self, text: str, timeout: float | None = None) -> str:
        """Send lines, and return all that ONA has printed since the last exchange."""
        printed = ""
        while len(text) > _UNANSWERED_BYTES and (cut := text.rfind("\n", 0, _UNANSWERED_BYTES) + 1):
            printed += self.exchange(text[:cut])
            text = text[cut:]
        # ONA echoes a comment. A numbered one is never mistaken for that of an exchange which Ctrl-C broke off.
        self._exchanges += 1
        self._write(f"{text}//{self._exchanges}\n")
        end = f"Comment: {self._exchanges}\n".encode()
        output = bytearray()
        limit = timeout or max(TIMEOUT, _SLOWER * self._slowest)
        began = time.monotonic()
        try:
            while not output.endswith(end):
                output += self._output.read_nonblocking(65536, limit)
        except pexpect.EOF:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
            self._fail(f"died (exit status {self._process.returncode})", output)
        except pexpect.TIMEOUT:
            self._fail(f"said nothing for {limit:.3g} seconds and was stopped", output)
        if timeout is None:
            self._slowest = max(self._slowest, time.monotonic() - began)
        self._unanswered = ""
        return printed + output[: -len(end)].decode(errors="replace")

    def close(self) -> None:
        """End the process, or pass a reusable one on. Either way, this object can no longer reach it."""
        if self._is_reusable and self._stop.detach():
            spare = copy(self)
            spare._is_reusable = False
            spare._stop = weakref.finalize(spare, _stop, self._process, self._owner)
            spares.put(spare)
        self._stop()

    def _reset(self) -> bool:
        """Clear a spare process. False if it has died, or its count of matches is too high."""
        try:
            statistics = self.exchange(_RESET, START_TIMEOUT)
        except OnaError:
            return False
        self._slowest = 0.0
        return int(_MATCHES.findall(statistics)[-1]) <= LATE_START

    def _check_version(self) -> None:
        """ONA does not state its version, but the lines of its statistics differ from each release to the next."""
        statistics = self.exchange("*stats\n")
        if "current belief events cnt" not in statistics:
            self.close()
            raise OnaError(
                f"ONA_BINARY, {self.binary}, is older than the `ona` package's ONA, and lacks its commands. "
                + _INSTALL_HINT
            )
        if "Count atomic terms used" in statistics:
            warnings.warn(
                f"ONA_BINARY, {self.binary}, is newer than the `ona` package's ONA, for which berry-gym's figures and "
                "limits hold. ONA 0.9.3 is slower, and dies at 255 names. Unset ONA_BINARY to use the package's.",
                stacklevel=2,
            )

    def _write(self, text: str) -> None:
        if os.getpid() != self._owner:
            raise OnaError(FORKED)
        if not self.alive:
            raise OnaError(self._failure)
        self._unanswered += text
        if self._transcript:
            self._transcript.write(text)
        # If ONA is dead, the next exchange finds its last words and says so.
        with suppress(BrokenPipeError):
            self._input.write(text.encode())

    def _fail(self, what: str, output: bytearray) -> NoReturn:
        self._stop()
        printed = output.decode(errors="replace").splitlines()
        sentences = [line for line in self._unanswered.splitlines() if line and not line.startswith(("*", "//"))]
        # An operation that ONA executes is echoed like a sentence, so it is not counted as one read.
        read = sum(line.startswith("Input:") for line in printed)
        read -= sum(" executed with args" in line for line in printed)
        line = sentences[min(max(read, 0), len(sentences) - 1)] if sentences else self._unanswered.split("\n")[0]
        last = "".join(f"\n    {text[:200]}" for text in printed[-4:]) or " none"
        self._failure = f"ONA {what}, at about this line:\n    {line[:200]}\nIts last words:{last}"
        raise OnaError(self._failure) from None


def _stop(process: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() == owner:
        with process:
            process.kill()
