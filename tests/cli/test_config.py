from pathlib import Path

import pytest

from preflight.config import units
from preflight.config.file import load_config
from tests.conftest import write_config

URL = "http://127.0.0.1:9/v1"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("localhost:8000", "http://localhost:8000/v1"),
        ("http://localhost:8000/", "http://localhost:8000/v1"),
        (" HTTP://Box:8000/v1/ ", "http://box:8000/v1"),
        ("https://box/v1/chat/completions", "https://box/v1"),
        ("box:8000/chat/completions", "http://box:8000/v1"),
        ("box/v1/models", "http://box/v1"),
        ("box/llm", "http://box/llm/v1"),
        ("box/llm/chat/completions", "http://box/llm"),
        ("[::1]:8000", "http://[::1]:8000/v1"),
    ],
)
def test_urls_as_people_type_them(typed, meant):
    assert units.base_url(typed) == meant
    assert units.base_url(meant) == meant or "llm" in meant


@pytest.mark.parametrize(
    "typed", [32768, 32768.0, "32768", "32k", "32K", "32 k", "32,768", "32_768"]
)
def test_sizes(typed):
    assert units.size(typed) == 32768


@pytest.mark.parametrize("typed", [True, "32.768", "1,5k", "", "-1", "lots", 0.5])
def test_sizes_that_would_need_a_guess(typed):
    with pytest.raises(ValueError, match="not a size"):
        units.size(typed)


@pytest.mark.parametrize("typed", [5400, "5400", "90m", "1.5h", "1h30m", "1h 30min"])
def test_durations(typed):
    assert units.duration(typed) == 5400


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("size", ["8k", '"8k"', "8192"])
def test_a_config_as_editors_save_it(encoding, size):
    text = f'[tiers.fast]\r\nbase_url = "{URL}"\r\nneedle_ctx = {size} # größer\r\n'
    Path("preflight.toml").write_bytes(text.encode(encoding))
    assert load_config().tier("fast").needle_ctx == 8192


def test_flags_beat_the_tier_which_beats_the_defaults():
    defaults = "[defaults]\nneedles = 1\ntool_batch = 2\nneedle_ctx = 3000\nheaders.A = 'a'"
    write_config(URL, "tool_batch = 4\nneedle_ctx = 5000\nheaders.B = 'b'", defaults)
    tier = load_config().tier("fast", {"needle_ctx": "6k"})
    assert (tier.needles, tier.tool_batch, tier.needle_ctx) == (1, 4, 6144)
    assert tier.headers == {"A": "a", "B": "b"}


def test_paths_are_relative_to_the_config():
    Path("ops").mkdir()
    Path("ops/p.toml").write_text(f'[tiers.fast]\nbase_url = "{URL}"\ncases = "c.jsonl"')
    config = load_config(Path("ops/p.toml"))
    assert config.tier("fast").cases == Path("ops/c.jsonl")
    assert config.evidence_dir == Path("ops/evidence")


@pytest.mark.parametrize(
    ("tier", "flags", "complaint"),
    [
        (
            "needle_cxt = 1",
            [],
            "preflight.toml: tiers.fast: unknown key 'needle_cxt'; did you mean 'needle_ctx'?",
        ),
        ('needle_ctx = "big"', [], "preflight.toml: tiers.fast.needle_ctx: 'big' is not a size"),
        ("checks = []", [], "tiers.fast.checks"),
        ("tool_batch = 0", [], "tiers.fast.tool_batch"),
        ("model = ", [], "line 4"),
        ("[default]", [], "did you mean 'defaults'?"),
        ("[defaults]\ntimeout = -1", [], "defaults.timeout"),
        ('waive.done-mising = "why"', [], "did you mean 'done-missing'?"),
        ('waive.done-missing = " "', [], "waive.done-missing"),
        ('waive.timeout = "slow"', [], "timeout can't be waived"),
        ('api_key_env = "NOT_SET_ANYWHERE"', [], "NOT_SET_ANYWHERE is not set"),
        ('headers.Content-Length = "1"', [], "'Content-Length' is worked out for each request"),
        ('ca_bundle = "none.pem"', [], "ca_bundle none.pem"),
        ('tokenizer = "none.tiktoken"', [], "tokenizer 'none.tiktoken'"),
        ("", ["--needle-ctx", "10"], "needle_ctx must be at least 512"),
        ("", ["--timeout", "nan"], "--timeout: 'nan' is not a duration"),
        ("", ["--checks", "smok"], "did you mean 'smoke'?"),
        ("", ["--tier", "fst"], "did you mean 'fast'?"),
        ("", ["--neddle-ctx", "1"], "did you mean '--needle-ctx'?"),
        ("", ["--thinking-mode", "off"], "--thinking-mode"),
        ("", ["--base-url", "ftp://box"], "--base-url: expected a URL"),
        ("", ["--config", "absent.toml"], "absent.toml: No such file"),
    ],
)
def test_bad_input_is_one_clear_line(tier, flags, complaint, cli):
    write_config(URL, tier)
    outcome = cli(*flags)
    assert (outcome.exit, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert complaint in outcome.err
    assert not Path("evidence").exists()


@pytest.mark.parametrize(
    "flags",
    [
        ["--base-url", "http://me:hunter22@box"],
        ["--base-url", "box/v1?key=hunter22"],
        ["--base-url", "box", "--api-key-env", "sk-hunter22"],
        ["--base-url", "box", "--api-key-env", "hunter22"],
        ["--base-url", "box", "--api-key=hunter22"],
    ],
)
def test_a_key_in_the_wrong_place_is_refused_and_not_repeated(flags, cli):
    outcome = cli(*flags, "--dry-run")
    assert outcome.exit == 2
    assert "hunter22" not in outcome.err
