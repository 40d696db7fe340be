"""Headless Chromium, on a local file."""

import os
import shutil
import subprocess
import tempfile

_QUIET = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
_QUIET += " --disable-component-update --disable-sync --hide-scrollbars"


def chromium(page, *flags):
    with tempfile.TemporaryDirectory() as profile:
        command = [shutil.which("chromium"), *_QUIET.split(), f"--user-data-dir={profile}"]
        command += ["--no-sandbox"] * (os.geteuid() == 0)
        done = subprocess.run(
            [*command, *flags, page.resolve().as_uri()], capture_output=True, timeout=180
        )
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()
