"""Chromium, driven through pipes by its DevTools protocol, so that keys and media are real."""

import json
import os
import subprocess
from contextlib import contextmanager
from itertools import count
from pathlib import Path

_KEYS = {"Tab": (9, ""), "Enter": (13, "\r"), " ": (32, " "), "End": (35, "")}


@contextmanager
def chromium(profile):
    flags = [
        "--headless",
        "--no-first-run",
        "--remote-debugging-pipe",
        f"--user-data-dir={profile}",
    ]
    unwanted = "gpu", "quic", "background-networking", "component-update", "sync"
    flags += [f"--disable-{feature}" for feature in (*unwanted, "back-forward-cache")]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    # It reads commands from descriptor 3, and answers on 4.
    command = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 >/dev/null', "sh", *flags]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, bufsize=0, **pipes) as process:
        try:
            yield Tab(process)
        finally:
            process.terminate()


class Tab:
    def __init__(self, process):
        self._process, self._numbers, self._unread, self._session = process, count(1), b"", {}
        self._events = []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        self.call("Page.enable")
        self.call("Runtime.enable")

    def _next(self):
        while b"\0" not in self._unread:
            more = self._process.stdout.read(1 << 20)
            assert more, "chromium has stopped"
            self._unread += more
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        assert message.get("method") != "Runtime.exceptionThrown", message
        self._events.append(message.get("method"))
        return message

    def call(self, method, **params):
        order = {"id": next(self._numbers), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(order).encode() + b"\0")
        while (answer := self._next()).get("id") != order["id"]:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def _load(self, method, **params):
        self._events.clear()
        self.call(method, **params)
        while "Page.loadEventFired" not in self._events:
            self._next()
        self.settle()

    def open(self, path, width=1200, media="screen", scheme="light"):
        size = {"width": width, "height": 844, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", media=media, features=features)
        self._load("Page.navigate", url="about:blank")  # or it would be a reload
        self._load("Page.navigate", url=Path(path).resolve().as_uri())

    def leave_and_come_back(self):
        history = self.call("Page.getNavigationHistory")
        self._load("Page.navigate", url="about:blank")
        here = history["entries"][history["currentIndex"]]
        self._load("Page.navigateToHistoryEntry", entryId=here["id"])

    def run(self, script):
        found = self.call(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in found, found
        return found["result"].get("value")

    def settle(self):
        self.run("new Promise(done => setTimeout(done, 30))")

    def each(self, selector, expression):
        """The expression for each `it` that the selector finds and the page shows."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.run(f"{found}.filter(it => it.checkVisibility()).map(it => {expression})")

    def click(self, selector):
        place = "(it.scrollIntoView({block: 'center'}), it.getBoundingClientRect().toJSON())"
        (box,) = self.each(selector, place)
        at = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **at)

    def press(self, key):
        code, text = _KEYS[key]
        for kind in ("keyDown", "keyUp"):
            event = {"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text}
            self.call("Input.dispatchKeyEvent", **event)

    def type(self, text):
        """In place of what the focused box holds."""
        self.run("document.activeElement.select()")
        self.call("Input.insertText", text=text)
