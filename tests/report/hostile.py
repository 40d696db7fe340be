"""Evidence of every kind that can be charted, from a serve that answers in markup."""

from pathlib import Path

from preflight.evidence.store import Store
from preflight.sim import model
from tests.conftest import write_config
from tests.traffic import compared, traffic

MARKUP = (
    "<script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">"
    "</pre>]]> ``` | [a](http://x.test) @all \x1b[31m\x00\n# "
)


def make_evidence(sim, cli, monkeypatch):
    serve = sim(model=MARKUP, version=MARKUP)
    write_config(serve.url, 'checks = ["smoke"]\nlatency = { requests = 8, output_tokens = 2 }')
    cli("nightly")
    monkeypatch.setattr(model, "_prose", lambda *_: MARKUP)
    cli("capacity", "--depths", "1k,2k", "--concurrency", "1")
    cli("nightly")
    canary = compared(traffic(1, 500), traffic(2, 500, regressed=True))
    canary.tier, canary.canary.source = "fast", MARKUP
    Store(Path("evidence")).begin(canary)
