"""The hooks of a rollout, the token, and the watcher as a process."""

import asyncio
import json
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.conftest import PREFLIGHT
from tests.proxies import intercepting

from .harness import SMOKE, Routes, causes_in, until, write_tier
from .test_verdicts import LISTED, OTHER_WEIGHTS, list_replicas

slow = pytest.mark.slow
WAITING, PROMOTE, ROLL_BACK = (409, 409), (200, 409), (409, 200)


@slow
def test_a_hook_answers_only_from_a_gate_of_its_revision(replica, watch):
    is_held = False

    async def hold(*_):
        while is_held:
            await asyncio.sleep(0.01)

    serve = replica(through=intercepting(hold))
    routes = watch(serve, keys=SMOKE)
    routes.reaches("pass")
    is_held = True
    assert routes.hooks("a") == WAITING
    assert "gate-pending" in routes.reaches("inconclusive", revision="a")
    assert routes.ready() == 200
    is_held = False
    until(lambda: routes.hooks("a") == PROMOTE)
    assert routes.log.count("it passed the gate") == 2

    serve.restart("history-dropped")
    until(lambda: routes.hooks("b") == ROLL_BACK)
    assert "history-dropped" in routes.reaches("fail", revision="b")

    # A serve that is not up yet says nothing about the next revision, or about an old one.
    serve.kill()
    assert routes.hooks("a") == WAITING
    routes.reaches("fail", "unreachable")
    assert (routes.hooks("c"), routes.verdict(revision="c")["verdict"]) == (WAITING, "inconclusive")
    serve.restart(through=OTHER_WEIGHTS)
    until(lambda: routes.hooks("c") == PROMOTE)


@slow
def test_a_revision_is_gated_on_the_replicas_that_are_listed_after_it_is_named(replica, watch):
    old, new = replica(), replica("history-dropped")
    list_replicas(old)
    routes = watch(old, keys=LISTED, every="1h")
    # With so long an interval, only a new revision makes it look for replicas.
    until(lambda: routes.hooks("a") == PROMOTE)
    list_replicas(old, new)
    until(lambda: (hooks := routes.hooks("b")) == ROLL_BACK or assert_waiting(hooks))


def assert_waiting(hooks):
    assert hooks == WAITING


def test_bad_calls_get_no_yes_and_a_token_is_required(watch, replica, monkeypatch):
    monkeypatch.setenv("TOKEN", "open-sesame")
    (serve := replica()).kill()
    http = watch(serve, token_env="TOKEN", every="1h").http
    paths = ["/", "/metrics", "/verdict/fast", "/ready/fast"]
    assert [http.get(path).status_code for path in ["/healthz", *paths]] == [200, *[401] * 4]
    assert http.get("/", auth=("", "open")).status_code == 401
    assert http.get("/", auth=("flagger", "open-sesame")).status_code == 200
    assert http.post("/hooks/flagger/fast/confirm", json={"checksum": "a"}).status_code == 401

    http.headers["authorization"] = "Bearer open-sesame"
    assert [http.get(path).status_code for path in paths] == [200, 200, 200, 503]
    for path in ("/verdict/other", "/verdict/fast?revision=", "/verdict/fast?revison=a"):
        assert [*causes_in(http.get(path).json())] == ["watch-broken"]
    assert http.get("/verdict/fast").json()["verdict"] == "inconclusive"
    assert "only parameter" in http.get("/ready/fast?replicas=a").text
    assert http.get("/ready/fast?replica=http://[").status_code == 503
    for hook in ("confirm", "rollback"):
        bodies = [b"", b"[]", b'{"checksum": ""}', b'{"checksum": 7}', b" " * 100_000]
        answers = (http.post(f"/hooks/flagger/fast/{hook}", content=body) for body in bodies)
        assert [answer.status_code for answer in answers] == [400, 400, 400, 400, 413]
        assert http.post(f"/hooks/flagger/other/{hook}", json={"checksum": "a"}).status_code == 404


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--listen host", "--listen: expected HOST:PORT"),
        ("--every 0", "--every must be above 0"),
        ("--notify-env UNSET", "the environment variable UNSET is not set"),
        ("--notify-env https://hush.example/x", "expected the name of an environment variable"),
        ("--notify-env HOOK", "does not hold an http or https URL"),
        ("--token-env UNSET", "the environment variable UNSET is not set"),
    ],
)
def test_bad_flags_are_refused(flags, complaint, cli, monkeypatch):
    monkeypatch.setenv("HOOK", "hush")
    outcome = cli("watch", "--base-url", "127.0.0.1:1", "--dry-run", *flags.split())
    assert (outcome.exit, complaint in outcome.err, "hush" in outcome.err) == (2, True, False)


@slow
def test_a_second_watcher_of_one_folder_is_refused(replica, watch, cli):
    watch(replica(), keys=SMOKE)
    outcome = cli("watch", "--listen", 0, "--duration", 0)
    assert (outcome.exit, "another watcher is using" in outcome.err) == (2, True)


@slow
def test_no_secret_or_markup_reaches_a_page_or_a_message(replica, watch, webhook, monkeypatch):
    monkeypatch.setenv("KEY", "sk-hush-hush-key")
    routes = watch(replica("echoes-the-key"), keys=SMOKE + 'api_key_env = "KEY"')
    routes.reaches("fail", "wrong-answer")
    until(lambda: webhook.messages)
    shown = [routes.http.get(path).text for path in ("/", "/metrics")] + [
        json.dumps(webhook.messages)
    ]
    assert not [text for text in shown if "<script>" in text or "\x1b" in text]
    shown += [json.dumps(routes.verdict()), *routes.log.lines]
    shown += (path.read_text() for path in Path("evidence/_watch/fast").glob("state.json"))
    assert "[secret]" in shown[0]
    assert not [text for text in shown if "hush" in text]


@contextmanager
def process():
    command = [*PREFLIGHT, "watch", "--listen", "0", "--every", "0.1", "--notify-env", "HOOK"]
    with subprocess.Popen(
        [*command, "--output", "last.json"], stderr=subprocess.PIPE, text=True
    ) as watcher:
        try:
            routes = Routes(watcher.stderr.readline().split()[-1])
            with routes.http:
                yield watcher, routes
        finally:
            watcher.kill()


@slow
def test_it_survives_kill_9_and_a_bad_config(replica, webhook):
    good, bad = replica(), replica("nan-exclamations")
    write_tier([good, bad], SMOKE)
    state = Path("evidence/_watch/fast/state.json")
    with process() as (_, routes):
        until(lambda: webhook.messages and routes.ready(good) == 200)
        saved = ['"outbox":[]', '"announced":{"verdict":"fail"', "passed the gate"]
        until(lambda: all(map(state.read_text().count, saved)))
        since = routes.verdict()["since"]

    with process() as (watcher, routes):
        routes.reaches("fail", "repetition")
        routes.sends_more_probes(10)
        assert (routes.verdict()["since"], webhook.verdicts) == (since, ["fail"])
        assert routes.http.get("/").text.count("it passed the gate") == 1

        Path("preflight.toml").write_text("[tiers.fast]\nbase_urn = 1")
        watcher.send_signal(signal.SIGHUP)
        until(lambda: routes.metric("config_valid") == 0)
        assert "config-rejected" in routes.http.get("/").text
        assert routes.verdict()["verdict"] == "fail"
        write_tier([good], SMOKE)
        watcher.send_signal(signal.SIGHUP)
        routes.reaches("pass")
        assert (routes.metric("config_valid"), routes.ready(bad)) == (1, 503)
        watcher.terminate()
        assert watcher.wait() == 143
    assert json.loads(Path("last.json").read_text())["tiers"][0]["verdict"] == "pass"


@slow
def test_a_damaged_state_is_set_aside(replica, watch):
    (state := Path("evidence/_watch/fast/state.json")).parent.mkdir(parents=True)
    state.write_text('{"replicas": ')
    watch(replica(), keys=SMOKE).reaches("pass")
    assert state.with_suffix(".damaged").read_text() == '{"replicas": '
