"""Pictures: each simulated fault gives its own cause, and a serve of text alone is left alone."""

import base64
import json
from pathlib import Path

import pytest
from PIL import Image

from preflight.sim.faults import FAULTS, images
from preflight_checks._pictures import Picture
from tests.conftest import write_config
from tests.proxies import NO_COUNTS

FAILS = {
    "image-dropped": "image-dropped",
    "image-second-dropped": "image-dropped",
    "image-cache-by-text": "image-crossed",
    "image-first-turn-sticks": "image-crossed",
    "image-order-reversed": "images-reordered",
    "image-encoder-wrong": "image-unread",
    "image-jpeg-refused": "images-refused",
    "text-only": "images-refused",
}
WARNS = {"image-weak-at-pairs": "image-pair-unread"}
FEW = "shared_prefix_tokens = 0"
OURS = {name: each for name, each in FAULTS.items() if each.tamper.__module__ == images.__name__}


def test_every_fault_has_a_row_here():
    assert {*FAILS, *WARNS} >= {name for name, fault in OURS.items() if not fault.harmless}


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_a_healthy_serve_reads_them_over_each_api(api, sim, gate):
    outcome = gate(sim(), "vision", "--api", api)
    assert (outcome.exit, outcome.codes) == (0, set())
    assert [*outcome.json["supports"].values()] == ["yes"] * 5


@pytest.mark.parametrize("fault", FAILS)
def test_a_fault_fails_with_its_own_cause(fault, sim, gate):
    outcome = gate(sim(fault), "vision")
    assert (outcome.exit, outcome.causes) == (1, [FAILS[fault]])


@pytest.mark.parametrize("fault", WARNS)
def test_a_weak_model_only_warns(fault, sim, gate):
    outcome = gate(sim(fault), "vision")
    assert (outcome.exit, outcome.codes) == (0, {WARNS[fault]})


@pytest.mark.parametrize("difference", ["one-image-no-webp", "image-tokens-uncounted"])
def test_a_harmless_difference_passes(difference, sim, gate):
    outcome = gate(sim(difference), "vision")
    assert (outcome.exit, outcome.codes) == (0, set())


def test_with_no_counts_a_second_picture_that_is_not_named_proves_nothing(sim, gate):
    outcome = gate(sim("image-second-dropped", through=NO_COUNTS), "vision")
    assert "model-limit" in outcome.causes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "status"), [("text-only", "refused"), ("image-dropped", "ignored")]
)
def test_under_all_a_serve_that_takes_no_picture_is_skipped(fault, status, sim, gate):
    outcome = gate(
        sim(fault, context=4096), "all", "--needle-ctx", "2k", "--tool-batch", 2, tier=FEW
    )
    assert outcome.result("vision")["status"] == "skipped"
    assert outcome.json["supports"]["images"] == status


def test_one_misread_digit_is_forgiven_and_two_are_not():
    said = ["It is 48,192.", "48792", "43792", "4819"]
    assert [bool(Picture("48192").places_in(each)) for each in said] == [True, True, False, False]


def write_case(image, expected="48192"):
    parts = [image, {"type": "text", "text": "What number is in the picture?"}]
    case = {"messages": [{"role": "user", "content": parts}], "expect": {"contains": expected}}
    Path("cases").mkdir(exist_ok=True)
    Path("cases/own.jsonl").write_text(json.dumps(case))


def write_picture(name, number):
    encoded = Picture(number, "jpeg").part["image_url"]["url"].partition(",")[2]
    Path("cases", name).write_bytes(base64.b64decode(encoded))


def naming(url):
    return {"type": "image_url", "image_url": {"url": url}}


def test_a_case_names_a_file_beside_it_and_evidence_goes_by_its_bytes(sim, gate, cli):
    write_case(naming("Scan 1.png"))
    write_picture("Scan 1.png", "48192")
    serve = sim()
    assert gate(serve, tier='checks = ["smoke"]\ncases = "cases/own.jsonl"').exit == 0
    assert "data:image/jpeg;base64," in json.dumps(serve.requests)
    assert cli("verify", "--allow-simulated").exit == 0
    write_picture("Scan 1.png", "73065")
    assert cli("verify", "--allow-simulated", "--json").codes == {"evidence-weaker"}
    assert cli("--tier", "fast", "--json").causes == ["case-failed"]


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("missing.png", "No such file"),
        ("own.jsonl", "not a PNG, JPEG, WebP or GIF"),
        ("scan.bmp", "not a PNG, JPEG, WebP or GIF"),
        ("large.png", "over 20 MiB"),
        (".", "not a file"),
    ],
)
def test_a_file_that_is_no_picture_is_refused_before_anything_is_sent(name, why, sim, cli):
    write_case(naming(name))
    Image.new("RGB", (8, 8)).save("cases/scan.bmp")
    with open("cases/large.png", "wb") as file:
        file.truncate(21 * 2**20)
    write_config((serve := sim()).url, 'cases = "cases/own.jsonl"')
    outcome = cli("--tier", "fast")
    assert (outcome.exit, serve.requests) == (2, [])
    assert "own.jsonl: line 1" in outcome.err
    assert why in " ".join(outcome.err.split())
