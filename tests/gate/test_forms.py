"""The generated requests, and relations against faults that the simulator has no name for."""

import copy
import json
import re
from dataclasses import replace
from itertools import combinations

import pytest
from jsonschema import Draft202012Validator

from preflight.sim.exchange import RefusalError
from preflight.sim.faults import FAULTS
from preflight.sim.faults.registry import Fault
from preflight.sim.schemas import instance
from preflight_checks.forms.cover import FormCover
from preflight_checks.forms.dimensions import DEFAULT_FORM, DIMENSIONS, KEYWORDS, minimal_forms
from preflight_checks.forms.generator import draw_text
from preflight_checks.forms.request import PlantedValues, RenderedRequest


@pytest.fixture
def faulty(sim, monkeypatch):
    def start(stage, tamper, api=None, **settings):
        monkeypatch.setitem(FAULTS, "made-up", Fault(stage, tamper, False, False, api))
        return sim("made-up", **settings)

    return start


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_the_forms_have_every_pair_and_every_triple_of_parser_features(seed):
    forms = [form for form in FormCover(seed, "chat").missing_forms([]) if not form.keywords]
    values = [value for named in DIMENSIONS.values() for value in named.values()]
    values = [value for value in values if value.is_in("chat") and not value.count_only]
    pairs = [pair for pair in combinations(values, 2) if any(minimal_forms(*pair))]
    triples = combinations([value for value in values if value.triples], 3)
    triples = [triple for triple in triples if any(minimal_forms(*triple))]
    assert min(len(pairs), len(triples)) > 800
    assert set(pairs) - {pair for form in forms for pair in combinations(form.values, 2)} == set()
    assert [triple for triple in triples if not any(f.has_kinds(triple) for f in forms)] == []
    assert not any(form.unsatisfied for form in forms)


@pytest.mark.slow
def test_a_seed_decides_the_forms_and_every_keyword_meets_every_mode():
    forms = FormCover(1, "chat").missing_forms([])
    assert forms == FormCover(1, "chat").missing_forms([])
    assert len({draw_text(form, "tool-name") for form in forms}) > 15
    for keyword in KEYWORDS.values():
        modes = {
            (form["task"].name, form.is_("tool-choice", "left-out"), form["stream"].name)
            for form in forms
            if form.has([keyword])
        }
        assert len(modes) == (2 if keyword.delimiter else 4 if keyword.calls_only else 5), keyword


@pytest.mark.parametrize("seed", range(3))
def test_every_drawn_value_fits_its_drawn_schema(seed):
    planted, tasks = PlantedValues("123456", "654321", 0), DIMENSIONS["task"]
    form = replace(DEFAULT_FORM, seed=seed).with_(DIMENSIONS["tools"]["one"])
    call = RenderedRequest(form.with_(tasks["call"], *KEYWORDS.values()), planted)
    parameters, arguments = call.fields["tools"][0]["function"]["parameters"], call.calls[0]
    Draft202012Validator.check_schema(parameters)
    Draft202012Validator(parameters).validate(arguments["arguments"])
    assert len(arguments["arguments"]) == len(KEYWORDS) + 2

    for_answers = [keyword for keyword in KEYWORDS.values() if not keyword.calls_only]
    schema = RenderedRequest(form.with_(tasks["json-schema"], *for_answers), planted).answer_schema
    Draft202012Validator(schema).validate(instance(schema, "123456"))


@pytest.mark.slow
def test_a_refusal_is_a_fact_and_the_budget_holds(sim, gate):
    outcome = gate(sim("refuses-what-it-lacks", context=9000), "all", "--needle-ctx", "8k")
    supports = outcome.json["supports"]
    assert (outcome.exit, outcome.codes) == (0, set())
    assert {feature for feature, status in supports.items() if status != "yes"} == {
        "n",
        "sampling=two",
        "system=developer",
        "tools=one + logprobs=on + stream=on",
    }
    assert len(outcome.json["observations"]) <= 570


def arguments_edited(edit):
    def tamper(exchange):
        for call in exchange.calls if exchange.streamed else ():
            call.arguments = {key: edit(value) for key, value in call.arguments.items()}

    return tamper


def three_features(exchange):
    has_system = any(turn.role == "system" for turn in exchange.turns)
    if has_system and len(exchange.tools) > 3 and exchange.thinks:
        exchange.reasoning, exchange.content, exchange.calls = "!" * 90_000, "", []


def crashes_on_a_tuple(exchange):
    if exchange.choice != "auto" and "prefixItems" in json.dumps(exchange.tools):
        raise RefusalError(500, "KeyError: 'items'")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tamper", "code", "trigger"),
    [
        (
            arguments_edited(lambda value: value if value != "" else " "),
            "tool-value-changed",
            "a call to make, a stream and an empty string",
        ),
        (three_features, "repetition", "a system message, a dozen tools and thinking"),
        (crashes_on_a_tuple, "http-error", "tool_choice required and prefixItems"),
    ],
)
def test_an_unlisted_fault_is_traced_to_its_trigger(tamper, code, trigger, faulty, gate):
    outcome = gate(faulty("model", tamper, thinks=True), "forms")
    assert (outcome.exit, outcome.causes) == (1, [code])
    assert trigger in {found["trigger"] for found in outcome.findings}


@pytest.mark.slow
def test_a_value_that_the_model_cannot_copy_as_text_only_warns(faulty, gate):
    def drops_entities(exchange):
        exchange.content = exchange.content.replace("&amp;", "&")
        for call in exchange.calls:
            call.arguments = json.loads(json.dumps(call.arguments).replace("&amp;", "&"))

    outcome = gate(faulty("model", drops_entities), "forms")
    assert (outcome.exit, outcome.codes) == (0, {"tool-value-changed"})


@pytest.mark.slow
def test_a_choice_that_shows_as_ignored_in_few_forms_is_not_listed_as_supported(faulty, gate):
    def leans_away(exchange):
        if exchange.choice == "required" and exchange.body.get("stream"):
            exchange.calls, exchange.content = [], "I would rather not."

    outcome = gate(faulty("parser", leans_away), "forms")
    assert "tool-choice-ignored" in outcome.codes
    assert outcome.json["supports"]["tool-choice=required"] == "ignored"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("api", "check", "stage", "field", "code", "exit"),
    [
        ("chat", "sampling", "template", "seed", "http-error", 1),
        ("completions", "completions", "template", "echo", "http-error", 1),
        ("responses", "responses", "template", "previous_response_id", "error-unclean", 0),
        ("embeddings", "embeddings", "inputs", "dimensions", "error-unclean", 0),
    ],
)
def test_a_field_that_crashes_its_request_is_listed_as_broken(
    api, check, stage, field, code, exit, faulty, gate
):
    def crashes(exchange):
        if field in exchange.body:
            raise RefusalError(500, "no kernel for that")

    outcome = gate(faulty(stage, crashes, api), check, "--api", api)
    assert (outcome.exit, outcome.codes) == (exit, {code})
    assert outcome.json["supports"][field] == "broken"


def test_a_setting_that_kills_the_serve_is_named_and_no_other(faulty, gate):
    dead = []

    def dies(exchange):
        dead.extend(exchange.body.keys() & {"top_k"})
        if dead:
            exchange.delivery = "reset"

    outcome = gate(faulty("wire", dies), "sampling")
    [found] = outcome.result("sampling")["findings"]
    assert (outcome.causes, found["code"]) == (["serve-died"], "connection-lost")
    assert found["message"].startswith("with top_k set, ")
    assert not outcome.json["supports"].keys() & {"min_p", "seed"}


def test_a_server_error_at_a_mild_temperature_fails(faulty, gate):
    def crashes(exchange):
        if 0 < exchange.sampling.temperature < 1:
            raise RefusalError(500, "the probabilities hold a NaN")

    outcome = gate(faulty("template", crashes), "sampling")
    assert (outcome.exit, outcome.codes) == (1, {"http-error"})


@pytest.mark.slow
def test_a_choice_that_one_check_finds_ignored_is_not_listed_as_supported(faulty, gate):
    def follows_the_prompt(exchange):
        for call in (each for each in exchange.calls if each.name == "reserve_stock"):
            call.name = "find_order"

    supports = gate(faulty("parser", follows_the_prompt), "tool-choice,forms").json["supports"]
    assert (supports["tool-choice=named"], supports["tool-choice=none"]) == ("ignored", "yes")


@pytest.mark.slow
def test_lost_output_is_quoted_where_logprobs_have_it(faulty, gate):
    call = '<tool_call>{"name": "count_boxes", "arguments": {"text": "green boxes"}}</tool_call>'

    def drops_a_call(exchange):
        if len(exchange.tools) > 2 and not exchange.schema and not exchange.calls:
            for body in (each for each in exchange.bodies() if each.get("usage")):
                body["usage"]["completion_tokens"] += 40
                body["usage"]["total_tokens"] += 40
            for choice in (c for c in exchange.whole.get("choices", ()) if "logprobs" in c):
                choice["logprobs"]["content"].append({"token": call, "logprob": 0})

    outcome = gate(faulty("wire", drops_a_call), "forms")
    assert (outcome.exit, outcome.causes) == (1, ["output-lost"])
    assert call in outcome.json["causes"][0]["finding"]["message"]


def first_part_only(exchange):
    last = next(turn for turn in reversed(exchange.turns) if turn.role == "user")
    if last.as_parts and "\n\n" in last.text:
        last.text = last.text.split("\n\n", 1)[1]


def parts_as_a_list(exchange):
    for turn in (each for each in exchange.turns if each.as_parts and each.role != "user"):
        turn.text = f"[{{'type': 'text', 'text': '{turn.text}'}}]"


def eight_tools(exchange):
    exchange.tools = exchange.tools[-8:]


def dotted_arguments_lowered(exchange):
    for call in (call for call in exchange.calls if "." in call.name):
        call.arguments = {key: value[:-1] for key, value in call.arguments.items()}


def bounds_ignored(exchange):
    exchange.schema = json.loads(json.dumps(exchange.schema).replace('"maximum"', '"unread"'))


def probabilities(exchange):
    for choice in exchange.whole.get("choices", ()):
        for entry in choice.get("logprobs", {}).get("content", ()):
            entry["logprob"] = 0.9


def no_usage(exchange):
    exchange.whole.pop("usage", None)


def template_raises(exchange):
    if any(turn.role == "system" for turn in exchange.turns[1:]):
        raise RefusalError(500, "Jinja Exception: the system message must come first")


def forgetful(exchange):
    if exchange.number > 3 and exchange.number % 3 == 0 and exchange.content.isdecimal():
        exchange.content = "I forget."
    for call in exchange.calls if exchange.number % 3 == 0 else ():
        call.arguments["order_id"] = "1"


def hot_garbage(exchange):
    if exchange.sampling.temperature > 0:
        exchange.content = re.sub(r"\d{6}", "ant of the", exchange.content)


def prefill_as_parts_lost(exchange):
    if (last := exchange.turns[-1]).role == "assistant" and last.as_parts:
        last.text = ""


def nested_parameters_lost(exchange):
    exchange.tools = copy.deepcopy(exchange.tools)
    for tool in exchange.tools:
        for parameter in tool.get("parameters", {}).get("properties", {}).values():
            parameter.pop("properties", None)


def keys_sorted(exchange):
    if exchange.schema and exchange.content:
        exchange.content = json.dumps(json.loads(exchange.content), sort_keys=True)


def streamed_choices(exchange):
    return [c for each in exchange.events if isinstance(each, dict) for c in each["choices"]]


def first_alternatives_kept(exchange):
    entries = [c["logprobs"]["content"][0] for c in streamed_choices(exchange) if "logprobs" in c]
    for entry in entries:
        entry["top_logprobs"] = entries[0]["top_logprobs"]


def no_role(exchange):
    for choice in streamed_choices(exchange):
        choice["delta"].pop("role", None)


def first_token_lost(exchange):
    for choice in [c for c in streamed_choices(exchange) if c["delta"].get("content")][:1]:
        choice["delta"]["content"] = ""


def numbers_as_floats(exchange):
    for call in exchange.calls:
        call.arguments = {
            k: int(float(v)) if type(v) is int else v for k, v in call.arguments.items()
        }


def setting(**forced):
    return lambda exchange: vars(exchange.sampling).update(forced)


def greedy_if_seeded(exchange):
    if exchange.sampling.seed is not None:
        exchange.sampling.temperature = 0


def low_cap(exchange):
    exchange.cap = exchange.cap or 16


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "tamper", "check", "code", "exit"),
    [
        ("template", first_part_only, "forms", "prompt-part-lost", 1),
        ("template", eight_tools, "forms", "tools-not-in-prompt", 1),
        ("template", parts_as_a_list, "forms", "form-changes-prompt", 0),
        ("model", dotted_arguments_lowered, "forms", "form-changes-answer", 1),
        ("template", bounds_ignored, "forms", "schema-violated", 1),
        ("model", forgetful, "forms", "answers-unsteady", 0),
        ("wire", probabilities, "forms", "logprobs-wrong", 1),
        ("template", prefill_as_parts_lost, "forms", "history-dropped", 1),
        ("template", nested_parameters_lost, "forms", "prompt-part-lost", 1),
        ("model", keys_sorted, "forms", "schema-reordered", 0),
        ("wire", first_alternatives_kept, "forms", "logprobs-wrong", 1),
        ("wire", first_token_lost, "smoke,copy,forms", "output-lost", 1),
        ("wire", no_role, "sdk", "role-missing", 1),
        ("model", numbers_as_floats, "tool-values", "tool-value-changed", 1),
        ("wire", no_usage, "forms", "parts-uncounted", 3),
        ("admission", template_raises, "forms", "refusal-unclean", 0),
        ("template", setting(n=1), "forms", "n-ignored", 1),
        ("template", setting(n=1), "sampling", "n-ignored", 1),
        ("template", setting(top_p=1), "sampling", "sampling-ignored", 1),
        ("template", setting(temperature=1), "sampling", "sampling-ignored", 1),
        ("template", setting(seed=5), "sampling", "sampling-ignored", 1),
        ("template", setting(seed=None), "sampling", "setting-ignored", 0),
        ("template", setting(frequency_penalty=0), "sampling", "setting-ignored", 0),
        ("template", greedy_if_seeded, "sampling", "sampling-ignored", 1),
        ("model", hot_garbage, "sampling", "sampling-garbles", 1),
        ("template", low_cap, "sampling", "default-cap-low", 1),
    ],
)
def test_a_relation_names_its_fault(stage, tamper, check, code, exit, faulty, gate):
    outcome = gate(faulty(stage, tamper), check)
    assert (outcome.exit, (outcome.causes or sorted(outcome.codes))[:1]) == (exit, [code])


@pytest.mark.slow
def test_a_call_that_spoils_the_next_one_is_traced(faulty, gate):
    def loses_arguments(exchange):
        if exchange.streamed and exchange.calls[1:] and not exchange.calls[0].arguments:
            exchange.calls[1].arguments = {}

    outcome = gate(faulty("model", loses_arguments), "forms")
    assert (outcome.exit, outcome.causes[0]) == (1, "tool-schema-violated")
    trigger = "a call with no arguments before a call of another tool and a stream"
    assert trigger in {found["trigger"] for found in outcome.findings}
