"""Record the real clients, and rewrite their profiles: python -m tests.live.clients [NAME ...]"""

import sys
import tempfile
from pathlib import Path

from preflight.agents import profiles

from .isolation import install_clients, is_isolated, run_isolated
from .programs import CLIENTS
from .recording import recorded_profile

if not is_isolated():
    install_clients()
    sys.exit(run_isolated("-m", __package__, *sys.argv[1:]))
for client in sys.argv[1:] or CLIENTS:
    with tempfile.TemporaryDirectory() as folder:
        text = profiles.as_stored(recorded_profile(client, Path(folder)))
    Path(profiles.__file__).with_name(f"{client}.json").write_text(text)
