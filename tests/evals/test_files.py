import gzip
import json
import tracemalloc
from pathlib import Path

import pytest

from preflight.evals.samples import Openings, function
from preflight.evals.suites import choose_suites
from preflight.evals.suites.base import Draw
from tests.conftest import write_config

from .conftest import asking, rewriting_replies, sums, write_rows

CANCEL = function("cancel", "order", {"id": {"type": "string"}})


def traffic(count):
    return [
        asking(f"Cancel the order with id {n}.", tools=[CANCEL], model="prod", stream=True)
        if n % 2
        else asking(f"Tell me of day {n}.", model="prod", temperature=1.0)
        for n in range(count)
    ]


def drawn(name, count=5, seed="1"):
    [suite] = choose_suites([name])
    return suite.write(Draw(seed, 1, Openings()), range(count))


@pytest.mark.slow
def test_a_log_is_judged_by_outcomes_that_need_no_answer(sim, compare, cli):
    log, control = write_rows("log.jsonl", traffic(24)), sim()
    same = compare(control, sim(), log, "--max-drop", 0.2)
    assert (same.exit, same.json["changed"]) == (0, False)
    leaking = sim("tool-markup-leak")
    outcome = cli("compare", control.url, leaking.url, "--suites", log, "--show-prompts")
    assert (outcome.exit, "12 were lost" in outcome.out) == (1, True)
    assert "[no call, tool-marku" in outcome.out
    assert "holds your users' prompts from log.jsonl" in outcome.out


@pytest.mark.slow
def test_a_control_that_is_unsure_of_itself_excuses_as_much(sim, compare):
    def wavering(parity):
        seen = set()

        def change(request, reply):
            said = request["messages"][0]["content"]
            if said in seen and int(said[-2]) % 2 == parity:
                reply["choices"][0]["message"]["content"] = "Привет, и до свидания. " * 3
                for entry in reply["choices"][0]["logprobs"]["content"]:
                    entry["token"] = "и"
            seen.add(said)

        return sim(through=rewriting_replies(change))

    log = write_rows("log.jsonl", [asking(f"Tell me of day {n}.") for n in range(10)])
    [suite] = compare(wavering(0), wavering(1), log).json["suites"]
    assert (suite["drop"], suite["outcomes"]) == (0, {"another script": [5, 5]})


def test_only_what_shapes_the_answer_is_sent_or_kept(sim, keep):
    body = asking("Hi", api_key="sk-secret", api_base="elsewhere", user="ann", max_tokens=9, n=5)
    rows = [{"custom_id": "a", "url": "/v1/chat/completions", "body": body}, {"request": body}]
    outcome = keep(serve := sim(), "a.json", write_rows("log.jsonl", rows), 9)
    assert outcome.json["suites"][0]["answered"] == 2
    assert serve.requests[-1]["max_tokens"] == 9
    assert {"api_key", "api_base", "user", "n"}.isdisjoint(serve.requests[-1])
    assert "sk-secret" not in outcome.out


@pytest.mark.slow
def test_a_large_file_is_sampled_evenly_in_little_memory():
    write_rows("log.jsonl", (asking(f"{n} {'word ' * 200}") for n in range(10_000)))
    tracemalloc.start()
    lines = [int(each.id.removeprefix("line ")) for each in drawn("log.jsonl", 100)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < Path("log.jsonl").stat().st_size / 5
    assert 35 < sum(line > 5000 for line in lines) < 65
    assert [each.id for each in drawn("log.jsonl")] == [f"line {n}" for n in lines[:5]]


@pytest.mark.parametrize("rows", [traffic(7), sums(7)], ids=["log", "cases"])
def test_a_file_as_people_save_it(rows):
    text = Path(write_rows("a.jsonl", rows)).read_text()
    clean = [each.request for each in drawn("a.jsonl")]
    for name, data in (
        ("b.jsonl", text.replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("array.json", json.dumps(rows).encode()),
        ("indented.json", json.dumps(rows, indent=2).replace("\n", "\r\n").encode("utf-16")),
        ("objects.json", "\n".join(json.dumps(row, indent=2) for row in rows).encode()),
        ("c.jsonl", text.encode("utf-16")),
        ("d.jsonl.gz", gzip.compress(text.strip().encode())),
    ):
        Path(name).write_bytes(data)
        assert [each.request for each in drawn(name)] == clean


GOOD = json.dumps(asking("Hi")) + "\n"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "holds no rows"),
        ('{"level": "info"}\n', "no row can be used: line 1: it is not a chat"),
        (f"[{GOOD},{GOOD}", "line 3: expected one whole JSON object on each line; the file may be"),
        (f"[{GOOD},{{oops}},\n{GOOD}]", "line 2: expected one whole"),
        (GOOD + GOOD[:20], "line 2: expected one whole JSON object on each line; the file may be"),
        (GOOD + json.dumps(sums(1)[0]), "line 2: every row needs `expect`"),
        (json.dumps(asking("Hi", expect={"regex": "("})), "line 1: expect.regex"),
        (json.dumps(asking("Hi", max_tokens=float("nan"))), "line 1: `max_tokens` is not a whole"),
        (json.dumps(asking("Hi", tool_choice=["a"])), "line 1: `tool_choice` has the wrong type"),
        (json.dumps(asking("\ud83d")), "half of a surrogate pair"),
        ("[" * 100_000, "line 1: expected one whole"),
        (GOOD.replace("Hi", "H\udce9"), "not UTF-8"),
    ],
    ids=range(12),
)
def test_a_bad_row_is_refused_before_any_row_is_sent(sim, keep, data, message):
    Path("log.jsonl").write_bytes(data.encode(errors="surrogateescape"))
    outcome = keep(serve := sim(), "a.json", "log.jsonl", 9)
    assert (outcome.exit, message in outcome.err) == (2, True)
    # A bare URL is asked for one token, to learn its API.
    assert [each["max_tokens"] for each in serve.requests] == [1]


def test_a_tiers_files_lie_beside_its_config_and_a_log_is_no_cases_file(cli):
    Path("site").mkdir()
    write_rows("site/log.jsonl", traffic(3))
    write_config("localhost:1", 'suites = ["log.jsonl"]\ncases = "log.jsonl"')
    config = ("--config", Path("preflight.toml").rename("site/preflight.toml"), "--dry-run")
    assert "log.jsonl (3 samples)" in cli("eval", *config).out
    assert "a log of requests goes under" in cli(*config).err


def test_an_empty_answer_loses_a_case_that_only_forbids(sim, compare):
    def silence(request, reply):
        if "+ 7" in json.dumps(request):
            reply["choices"][0]["message"]["content"] = ""

    write_rows("cases.jsonl", [each | {"expect": {"not_contains": "rude"}} for each in sums(20)])
    outcome = compare(sim(), sim(through=rewriting_replies(silence)), "cases.jsonl")
    assert (outcome.exit, outcome.codes) == (1, {"suite-worse", "empty-reply"})
