"""Headless Chromium, driven through the DevTools protocol on a pair of pipes."""

import json
import os
import select
import subprocess
import tempfile
import time

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
PATIENCE_SECONDS = 120


class Browser:
    def __enter__(self):
        self.profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        flags = [*FLAGS, f"--user-data-dir={self.profile.name}"]
        # Chromium does not start as root with its sandbox.
        flags += ["--no-sandbox"] * (os.geteuid() == 0)
        # It reads descriptor 3 and writes descriptor 4.
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >&2', "sh", *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "HOME": self.profile.name},
            bufsize=0,
        )
        self.unread, self.events, self.calls, self.session = b"", [], 0, {}
        self.touched = 0
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.resize(1280, 900)
        return self

    def __exit__(self, *_):
        self.process.stdin.close()
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.process.kill()
        self.profile.cleanup()

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], PATIENCE_SECONDS)[0], "no answer"
            chunk = self.process.stdout.read(1 << 20)
            assert chunk, "Chromium has gone"
            self.unread += chunk
        text, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method, **params):
        self.calls += 1
        request = {"id": self.calls, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self.receive()).get("id") != self.calls:
            pass
        assert "error" not in message, message
        return message["result"]

    def seen(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    def open(self, url):
        self.events.clear()
        self.call("Page.navigate", url=url)
        while not self.seen("Page.loadEventFired"):
            self.receive()

    def resize(self, width, height):
        sizes = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **sizes)

    def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", features=features)

    def run(self, code):
        answer = self.call("Runtime.evaluate", expression=code, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        found = f"document.querySelectorAll({json.dumps(selector)})"
        return self.run(f"[...{found}].map(each => each.textContent)")

    def locate(self, selector, across=0.5, down=0.5):
        x, y = self.run(f"""{{
            const found = document.querySelector({json.dumps(selector)});
            found.scrollIntoView({{block: "nearest"}});
            const box = found.getBoundingClientRect();
            [box.x + box.width * {across}, box.y + box.height * {down}]
        }}""")
        return {"x": x, "y": y}

    def mouse(self, action, selector, across=0.5, down=0.5, button="left", count=1):
        point = self.locate(selector, across, down)
        self.call("Input.dispatchMouseEvent", type=action, button=button, clickCount=count, **point)

    def click(self, selector, across=0.5, **how):
        self.mouse("mousePressed", selector, across, **how)
        self.mouse("mouseReleased", selector, across, **how)

    def tap(self, selector, across=0.5, count=1):
        point = self.locate(selector, across)
        listen = f"done => onclick = event => event.detail == {count} && done()"
        self.run(f"void (window.tapped = new Promise({listen}))")
        # Taps are counted by these times, however slowly they are sent.
        start = self.touched = max(time.time(), self.touched + 1)
        for index, points in enumerate([[point], []] * count):
            self.touch("touchStart" if points else "touchEnd", points, start + 0.06 * index)
        self.call("Runtime.evaluate", expression="tapped", awaitPromise=True)

    def touch(self, action, points, when):
        self.call("Input.dispatchTouchEvent", type=action, touchPoints=points, timestamp=when)

    def swipe(self, selector, *across):
        start = self.touched = max(time.time(), self.touched + 1)
        for index, each in enumerate(across):
            self.touch("touchMove" if index else "touchStart", [self.locate(selector, each)], start)
        # After a rest, so that it is no fling.
        self.touch("touchEnd", [], start + 0.5)

    def press(self, key, control=False):
        # The browser's own actions go by these.
        native = {"Enter": {"text": "\r"}, "Tab": {"windowsVirtualKeyCode": 9}}.get(key, {})
        self.call(
            "Input.dispatchKeyEvent", type="keyDown", key=key, modifiers=2 * control, **native
        )

    def complaints(self):
        return self.seen(
            "Runtime.exceptionThrown",
            "Runtime.consoleAPICalled",
            "Log.entryAdded",
            "Page.javascriptDialogOpening",
        )

    def requests(self):
        urls = [each["request"]["url"] for each in self.seen("Network.requestWillBeSent")]
        return [url for url in urls if url != "data:,"]
