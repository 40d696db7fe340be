from pathlib import Path

import pytest

from tests.conftest import write_config
from tests.live.servers import free_port

CARD = "[gpus.main]\ncapacity_mib = 32607\nreserve_mib = 6656\n"
TIER = 'gpu = "main"\nvram_mib = 18432\n'
# From an H100 with driver 580, where one process held a tensor of 18,432 MiB.
RECORDED = """\
index, name, memory.total [MiB], memory.reserved [MiB], memory.used [MiB], memory.free [MiB]
0, NVIDIA H100 80GB HBM3, 81559 MiB, 480 MiB, 19051 MiB, 62029 MiB
"""
TWO_CARDS = """\
Welcome, over ssh
index, uuid, memory.total [MiB], memory.used [MiB]
0, GPU-aaa, 32607 MiB, 100 MiB
1, GPU-bbb, 32607 MiB, 200 MiB
2, GPU-ccc, [N/A], [N/A]
"""
SMI = 'smi_command = ["sh", "-c", "cat smi.txt"]\n'


@pytest.fixture
def ledger(sim, cli):
    def run(*flags, tier=TIER, rest=CARD, serve=None):
        write_config((serve or sim()).url, tier, rest)
        return cli("ledger", "--json", *flags)

    return run


def test_a_cuda_context_fits(ledger):
    outcome = ledger("--used-mib", "main=25498")
    [gpu] = outcome.json["gpus"]
    assert (outcome.exit, gpu["ledger_free_mib"], gpu["device_free_mib"]) == (0, 7519, 7109)
    assert (gpu["tiers"][0]["fraction"], gpu["used_source"]) == (0.5653, "reported")


def test_the_wrong_fraction_fails_and_is_named(ledger):
    outcome = ledger("--used-mib", "main=30229")
    assert (outcome.exit, outcome.codes) == (1, {"gpu-over-budget"})
    assert "must be 0.5653, not the 0.7103" in outcome.findings[0]["message"]


@pytest.mark.parametrize(
    ("fraction", "codes"), [(0.566, set()), (0.5664, {"gpu-fraction-too-high"})]
)
def test_a_declared_or_reported_fraction_is_compared(fraction, codes, ledger, sim):
    declared = TIER + f"settings.gpu-memory-utilization = {fraction}"
    assert ledger("--used-mib", "1", tier=declared).codes == codes
    assert ledger("--used-mib", "1", serve=sim(gpu_fraction=fraction)).codes == codes


def test_sglangs_fraction_is_not_compared(ledger):
    outcome = ledger("--used-mib", "1", tier=TIER + "settings.mem_fraction_static = 0.9")
    assert (outcome.exit, "SGLang" in outcome.json["gpus"][0]["tiers"][0]["note"]) == (0, True)


@pytest.mark.parametrize(("vram", "codes"), [(7519, set()), (7520, {"gpu-overcommitted"})])
def test_only_tiers_that_are_up_or_being_admitted_count(vram, codes, ledger):
    down = f'[tiers.next]\nbase_url = "127.0.0.1:{free_port()}"\ngpu = "main"\nvram_mib = {vram}\n'
    assert ledger("--used-mib", "1", rest=down + CARD).json["gpus"][0]["committed_mib"] == 18432
    assert ledger("--used-mib", "1", "--tier", "next", rest=down + CARD).codes == codes


def test_recorded_nvidia_smi_output(ledger):
    Path("smi.txt").write_text(RECORDED)
    outcome = ledger(rest="[gpus.main]\ncapacity_mib = 81559\n" + SMI)
    [gpu] = outcome.json["gpus"]
    assert (outcome.exit, gpu["used_mib"], gpu["used_source"]) == (0, 19051, "measured")


def test_a_tier_spans_cards_named_by_index_or_uuid(ledger):
    Path("smi.txt").write_text(TWO_CARDS)
    second = '[gpus.second]\nuuid = "GPU-bbb"\ncapacity_mib = 32607\n'
    outcome = ledger(
        tier='gpu = ["main", "second"]\nvram_mib = 18432', rest=CARD + SMI + second + SMI
    )
    seen = [(gpu["committed_mib"], gpu["used_mib"]) for gpu in outcome.json["gpus"]]
    assert seen == [(18432, 100), (18432, 200)]


@pytest.mark.parametrize(
    ("card", "exit_code", "code"),
    [
        (CARD + 'smi_command = ["no-such-program"]', 3, "gpu-unread"),
        (CARD + SMI + "index = 7", 3, "gpu-unread"),
        (CARD + SMI + "index = 2", 3, "gpu-unread"),
        (CARD.replace("32607", "40000") + SMI, 1, "gpu-capacity-wrong"),
    ],
)
def test_a_card_that_is_not_as_declared(card, exit_code, code, ledger):
    Path("smi.txt").write_text(TWO_CARDS)
    outcome = ledger(rest=card)
    assert (outcome.exit, outcome.codes) == (exit_code, {code})


def test_with_no_gpu_declared_it_says_so_and_passes(cli):
    outcome = cli("ledger")
    assert (outcome.exit, "No GPU is declared" in outcome.out) == (0, True)
