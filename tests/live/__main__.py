"""`make live`: start llama.cpp with Granite, and gate it."""

import sys

from preflight.cli import main

from .conftest import SEED
from .servers import HERE, llama_server

with llama_server(port=18000):
    flags = ["--config", str(HERE / "preflight.toml"), "--tier", "fast", "--seed", str(SEED)]
    sys.exit(main([*flags, *sys.argv[1:]]))
