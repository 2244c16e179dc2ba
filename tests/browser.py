"""Drive a real, headless Chromium."""

import json
import shutil
import subprocess
from contextlib import contextmanager

import pytest

BROWSER = shutil.which("chromium-headless-shell")
needs_browser = pytest.mark.skipif(not BROWSER, reason="chromium-headless-shell is not installed")


@contextmanager
def browser(profile):
    """Gives a function that sends a command of Chromium's DevTools protocol, and returns its result."""
    flags = ["--no-sandbox", "--disable-gpu", "--remote-debugging-pipe", f"--user-data-dir={profile}"]
    flags += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    # Chromium reads commands from descriptor 3, and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", BROWSER, *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        session = {}

        def send(method, **params):
            child.stdin.write(json.dumps({"id": 1, "method": method, "params": params, **session}).encode() + b"\0")
            child.stdin.flush()
            while "id" not in (message := json.loads(b"".join(iter(lambda: child.stdout.read(1) or b"\0", b"\0")))):
                pass
            return message["result"]

        target = send("Target.createTarget", url="about:blank")
        session |= send("Target.attachToTarget", targetId=target["targetId"], flatten=True)
        yield send


def once(send, condition, value):
    """The JavaScript `value`, as soon as `condition` holds in the page."""
    script = f"""(async () => {{
        for (let tries = 0; tries < 2400 && !({condition}); tries++) await new Promise(go => setTimeout(go, 25));
        return {value};
    }})()"""
    return send("Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True)["result"]["value"]
