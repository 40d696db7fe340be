import asyncio
from contextlib import nullcontext
from pathlib import Path

import pytest

from tests.conftest import ROOT, write_config


@pytest.fixture
def capacity(cli):
    def run(serve, depths, widths, *flags):
        write_config(serve.url, "seed = 1")
        return cli("capacity", "--depths", depths, "--concurrency", widths, "--json", *flags)

    return run


def cells(outcome):
    return {(c["concurrency"], c["depth"] // 1024): c for c in outcome.json["cells"]}


@pytest.mark.slow
def test_the_grid_finds_the_edge_of_a_bounded_pool(sim, capacity):
    serve = sim(context=204_800, pool_tokens=1_228_816, itl_ms=20)
    outcome = capacity(serve, "200k", "6,7,8")
    grid = cells(outcome)
    assert outcome.json["envelope"] == [{"sessions": 6, "depth": 204_800}]
    assert (outcome.exit, outcome.codes) == (1, {"sessions-queued"})
    assert [grid[7, 200][key] for key in ("right", "at_once", "overlapped")] == [7, 6, False]
    assert [grid[8, 200][key] for key in ("kind", "passed", "fits_pool")] == [
        "projected",
        False,
        False,
    ]
    records = grid[6, 200]["records"]
    assert all(0.96 * 204_800 < each["prompt_tokens"] < 204_800 for each in records)
    assert {(each["turn"], each["cached_tokens"] > 1000) for each in records} == {
        ("cold", False),
        ("warm", True),
    }


@pytest.mark.slow
def test_a_queue_in_a_router_is_seen_though_the_serve_reports_none(sim, capacity):
    def one_at_a_time(app):
        lock = asyncio.Lock()

        async def proxy(scope, receive, send):
            async with lock if scope.get("method") == "POST" else nullcontext():
                await app(scope, receive, send)

        return proxy

    outcome = capacity(sim(itl_ms=6, through=one_at_a_time), "1k", "2")
    assert (outcome.exit, outcome.codes) == (1, {"sessions-queued"})


@pytest.mark.slow
def test_a_cell_that_fits_on_paper_is_not_qualified_unless_run(sim, capacity):
    outcome = capacity(sim(slots=2, pool_tokens=10**6), "1k,2k", "2,3")
    assert outcome.json["envelope"] == [{"sessions": 2, "depth": 2048}]
    assert [cells(outcome)[3, 2][key] for key in ("kind", "passed", "fits_pool")] == [
        "projected",
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ("ctx-sliding-window", "needle-missed"),
        ("ctx-silent-truncation", "context-truncated"),
        ("cache-hit-garbage", "needle-missed"),
    ],
)
def test_wrong_answers_fail_a_cell(fault, code, sim, capacity):
    outcome = capacity(sim(fault), "30k", "1")
    assert (outcome.exit, outcome.findings[0]["code"], outcome.json["envelope"]) == (1, code, [])


def test_sessions_that_were_preempted_did_not_fit(sim, capacity):
    serve = sim()
    answer = serve.engine.answer
    serve.engine.answer = lambda asked: (serve.engine.metrics.preemptions.inc(), answer(asked))
    outcome = capacity(serve, "1k", "1")
    assert (outcome.exit, outcome.codes) == (1, {"sessions-preempted"})
    assert cells(outcome)[1, 1]["preemptions"] == 2


def test_a_grid_resumes_on_the_same_serve_only(sim, capacity):
    serve = sim()
    capacity(serve, "1k", "1")
    serve.requests.clear()
    outcome = capacity(serve, "1k,2k", "1", "--resume")
    assert (outcome.exit, [cell["passed"] for cell in outcome.json["cells"]]) == (0, [True, True])
    assert len(serve.requests) == 3  # The greeting, and one session.
    serve.settings.version = "0.2.0"
    refused = capacity(serve, "1k,4k", "1", "--resume")
    assert (refused.exit, "has changed" in refused.err) == (2, True)


@pytest.mark.slow
def test_a_grid_that_is_cut_short_keeps_its_cells_and_does_not_pass(sim, capacity):
    outcome = capacity(sim(prefill_ms=300), "1k,30k", "1", "--deadline", "5")
    assert (outcome.exit, outcome.codes) == (3, {"out-of-time"})
    assert [cell["kind"] for cell in outcome.json["cells"]] == ["measured", "projected"]


@pytest.mark.parametrize(
    ("pool", "slots", "context", "binds", "share", "live"),
    [
        (524_304, 4, 131_072, "slots", 1, 524_288),
        (404_608, 4, 131_072, "memory", 0.772, 404_608),
        (786_448, 6, 131_072, "slots", 1, 786_432),
        (1_228_816, 6, 204_800, "slots", 1, 1_228_800),
    ],
)
def test_real_boots(pool, slots, context, binds, share, live, cli):
    flags = ["--pool-tokens", pool, "--slots", slots, "--context", context, "--host-tokens", "9m"]
    result = cli("pool", *flags, "--kv-gib", 10, "--cards", 2, "--json").json
    assert (result["binds"], round(result["share_of_target"], 3)) == (binds, share)
    assert result["live_tokens"] == live
    assert result["kib_per_token"] == pytest.approx(10 * 1_048_576 / pool, abs=0.001)


def test_another_shape_of_the_same_pool_is_only_projected(cli):
    result = cli(
        "pool", "--pool-tokens", 1_228_816, "--slots", 6, "--context", "200k", "--json"
    ).json
    assert result["projections"][-1] == {
        "kind": "projected",
        "depth": 262_144,
        "sessions": 4,
        "needs_another_boot": True,
    }


LOGS = {
    "vllm": """
        INFO GPU KV cache size: 11 tokens
        INFO non-default args: {'max_num_seqs': 4}
        (EngineCore pid=7) INFO Available KV cache memory: 5.0 GiB
        (EngineCore pid=7) INFO Extended KV cache to 900 blocks (6.50 GiB).
        INFO GPU KV cache size: 404,608 tokens, Maximum concurrency for 131,072 tokens per request: 3.09x
        INFO GPU + host KV cache size: 904,608 tokens, Maximum concurrency for 131,072 tokens per request: 6.90x
    """,  # noqa: E501
    "sglang": """
        [TP0] KV Cache VA upper bound. dtype: bf16, #tokens: 999999, KV size: 40.00 GB
        [TP0] KV Cache is allocated. dtype: bf16, #tokens: 404608, K size: 3.25 GB, V size: 3.25 GB
        max_total_num_tokens=404608, max_running_requests=4, context_len=131072
    """,
    "llama.cpp": """
        print_info: n_ctx_train           = 262144
        llama_context: n_seq_max     = 4
        llama_context: n_ctx         = 404608
        llama_context: n_ctx_seq     = 131072
        llama_kv_cache:      CUDA0 KV buffer size =  6656.00 MiB
    """,
}


@pytest.mark.parametrize("engine", LOGS)
def test_boot_logs(engine, cli):
    Path("boot.log").write_bytes(b"\xff\x1b[0m" + LOGS[engine].encode())
    outcome = cli("pool", "--log", "boot.log", "--json")
    keys = ("live_tokens", "slots", "deployed_context", "kv_gib")
    assert [outcome.json[key] for key in keys] == [404_608, 4, 131_072, 6.5]
    assert outcome.codes == {"pool-memory-binds"}


def test_a_live_pool_shows_three_contexts_apart(sim, gate, cli):
    proven = gate(sim(pool_tokens=100_000), "needle", "--needle-ctx", "2k").result("needle")
    result = cli("pool", "--model-context", "128k", "--tier", "fast", "--json").json
    keys = ("pool_tokens", "model_context", "deployed_context", "deepest_measured")
    assert [result[key] for key in keys] == [
        100_000,
        131_072,
        32_768,
        proven["metrics"]["proven_tokens"],
    ]


def test_a_pool_that_nothing_tells_is_inconclusive(cli):
    outcome = cli("pool", "--slots", 4, "--context", "8k", "--json")
    assert (outcome.exit, outcome.codes) == (3, {"pool-unknown"})


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "llamacpp-draft-model",
            {"pool_tokens": 65_536, "slots": 4, "deployed_context": 16_384, "kib_per_token": 256},
        ),
        ("sglang-draft-model", {"kib_per_token": 127.979, "draft_kv_gib": 1.52}),
        ("vllm-data-parallel", {"pool_tokens": 2_097_152, "engines": 4, "kib_per_token": 80}),
        ("llamacpp-sliding-window", {"pool_tokens": 65_536, "kib_per_token": 36.422}),
        ("llamacpp-quiet", {"pool_tokens": None, "slots": 2, "deployed_context": 16_384}),
    ],
)
def test_boot_logs_with_more_than_one_cache_or_none(name, expected, cli):
    pool = cli("pool", "--log", ROOT / "tests" / "inputs" / f"{name}.log", "--json").json
    assert {key: pool[key] for key in expected} == expected


def test_the_default_log_of_llama_cpp_says_how_to_get_the_rest(cli):
    outcome = cli("pool", "--log", ROOT / "tests" / "inputs" / "llamacpp-quiet.log", "--json")
    assert (outcome.codes, "-lv 4" in outcome.findings[0]["fix"]) == ({"pool-unknown"}, True)


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("n_slots = 4, n_ctx_slot = 8192, kv_unified = 'false'", {"pool_tokens": 32_768}),
        ("n_slots = 4, n_ctx_slot = 8192, kv_unified = 'true'", {"pool_tokens": None}),
        (
            "server_args={'tp_size': 2, 'dp_size': 3}\nmax_total_num_tokens=100, context_len=50",
            {"pool_tokens": 300, "cards": 2},
        ),
        (
            "# GPU blocks: 27392, # CPU blocks: 2048\n"
            "Maximum concurrency for 4096 tokens per request: 107.00x",
            {"pool_tokens": 438_272, "kv_gib": None},
        ),
        (
            "non-default args: {'data_parallel_size': 4, 'max_num_seqs': 2}\n"
            "non-default args: {}\nGPU KV cache size: 1,000 tokens",
            {"pool_tokens": 1000, "slots": None},
        ),
    ],
)
def test_boot_logs_of_other_releases(log, expected, cli):
    Path("boot.log").write_text(log)
    pool = cli("pool", "--log", "boot.log", "--json").json
    assert {key: pool[key] for key in expected} == expected


def test_the_deepest_prompt_of_another_serve_at_the_same_url_is_not_shown(sim, gate, cli):
    gate(serve := sim(pool_tokens=100_000), "needle", "--needle-ctx", "2k")
    serve.settings.version = "0.2.0"
    assert cli("pool", "--tier", "fast", "--json").json["deepest_measured"] is None


def llama_context(*buffers):
    lines = (
        f"llama_kv_cache: {device:>10} KV buffer size = {mib:8.2f} MiB\n" for device, mib in buffers
    )
    return "llama_context: n_ctx = 4096\n" + "".join(lines)


def sglang_pools(windowed, *caches):
    lines = (f"KV Cache is allocated. #tokens: {n}, KV size: {gib} GB\n" for n, gib in caches * 2)
    return f"swa_layer_tokens={windowed}\n{''.join(lines)}max_total_num_tokens=1000"


@pytest.mark.parametrize(
    ("log", "kv_gib", "cards"),
    [
        (llama_context(("CPU", 512), ("CPU", 512)), 1, None),
        (llama_context(("CUDA0", 4096)) + llama_context(("CUDA0", 512), ("CUDA0", 512)), 1, None),
        (llama_context(("CPU", 8192), *[("CUDA0", 1024), ("CUDA1", 512)] * 2), 2, 2),
        (sglang_pools(800, (800, 6), (1000, 2)), 8, None),
        (sglang_pools(1000, (1000, 6), (1000, 2)), 8, None),
    ],
)
def test_the_caches_of_one_card_add_up(log, kv_gib, cards, cli):
    Path("boot.log").write_text(log)
    pool = cli("pool", "--log", "boot.log", "--json").json
    assert (pool["kv_gib"], pool["cards"], pool["draft_kv_gib"]) == (kv_gib, cards, None)
