"""Print each dependency pinned to its lower bound, and the tools that the quick tests need."""

import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent
TEST_TOOLS = ("hypothesis", "pytest", "pytest-xdist", "trustme")

project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
wanted = [*extras["anthropic"], *extras["inspect"], *extras["template"]]
for dependency in project["dependencies"] + wanted:
    if not re.fullmatch(r"[\w.-]+>=[\d.]+", dependency):
        sys.exit(f"pyproject.toml: write {dependency!r} as NAME>=VERSION, so that it can be tested")
    print(dependency.replace(">=", "=="))

for pin in (ROOT / "constraints.txt").read_text().splitlines():
    if pin.partition("==")[0] in TEST_TOOLS:
        print(pin)
