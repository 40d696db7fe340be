"""The check `template`, against a serve that has a template and a tokenizer of its own."""

import json
from pathlib import Path

import pytest

from preflight.config.model_files import read_model_files
from tests.conftest import write_config

from .templated import BOS, EOS, TEMPLATE, Templated, tokenizer_json, write_model

slow = pytest.mark.slow


def edited(old, new):
    assert old in TEMPLATE
    return TEMPLATE.replace(old, new)


def tokenizer_with(change):
    change(table := json.loads(tokenizer_json()))
    return {"tokenizer": json.dumps(table)}


def swap_two_ids(table):
    vocab = table["model"]["vocab"]
    vocab["e"], vocab["o"] = vocab["o"], vocab["e"]


@pytest.fixture
def compare(sim, gate):
    def run(*flags, files=None, tier="", **serve):
        folder = files or write_model()
        served = sim(through=Templated(**serve))
        return gate(served, "template", "--model-files", folder, *flags, tier=tier)

    return run


def message_of(outcome):
    return outcome.result("template")["findings"][0]["message"]


@pytest.mark.parametrize(("shows", "basis"), [("ids", "token ids"), ("counts", "token counts")])
def test_a_serve_with_the_models_own_files_passes(shows, basis, compare):
    outcome = compare(shows=shows)
    assert (outcome.exit, outcome.codes) == (0, set())
    metrics = outcome.result("template")["metrics"]
    assert (metrics["prompts"], metrics["compared_by"], metrics["left_out"]) == (10, basis, [])


OTHER_FORMAT = "{% for m in messages %}[{{ m.role }}] {{ m.content }}\n{% endfor %}[assistant]"
# What the serve does wrong: the cause, and words of the finding where the serve shows its ids.
MISTAKES = {
    "stale": (
        {"template": edited("Be helpful.", "Be nice.")},
        "template-differs",
        "the serve has 'nice.<|done|>",
    ),
    "another": ({"template": OTHER_FORMAT}, "template-differs", "another model's format"),
    "only in calls": (
        {"template": edited(" CALL ", " CALLING UP ")},
        "template-differs",
        "with a tool result, after",
    ),
    "trimmed": (
        {"template": edited("message.content", "message.content | trim")},
        "template-differs",
        "with white space",
    ),
    "escaped": ({"json_layout": {"ensure_ascii": True}}, "template-differs", "u00fc"),
    "two BOS": ({"before": [BOS]}, "bos-added", "'<|begin|>' (id 0) twice"),
    "no BOS": ({"variables": {"bos_token": ""}}, "bos-missing", "begins ['<|begin|>'"),
    "letters": (
        tokenizer_with(lambda table: table["added_tokens"].clear()),
        "control-token-split",
        "the serve has ['<', '|', ",
    ),
    "other merges": (
        tokenizer_with(lambda table: table["model"]["merges"].clear()),
        "tokenization-differs",
        "gives ['system'",
    ),
}
SEEN_ONLY_IN_IDS = {
    "EOS": ({"after": [EOS]}, "eos-added", "'<|stop|>' (id 1) after the prompt"),
    "other ids": (tokenizer_with(swap_two_ids), "tokenization-differs", "another vocabulary"),
}


@pytest.mark.slow
@pytest.mark.parametrize("mistake", MISTAKES | SEEN_ONLY_IN_IDS)
def test_token_ids_name_a_mistake_and_quote_it(mistake, compare):
    serve, code, words = (MISTAKES | SEEN_ONLY_IN_IDS)[mistake]
    outcome = compare(**serve)
    assert (outcome.exit, outcome.causes) == (1, [code])
    assert words in message_of(outcome)


@slow
@pytest.mark.parametrize("mistake", MISTAKES)
def test_counts_alone_name_a_mistake(mistake, compare):
    serve, code, _ = MISTAKES[mistake]
    outcome = compare(**serve, shows="counts")
    assert (outcome.exit, outcome.causes) == (1, [code])


@slow
def test_an_added_bos_hides_no_stale_template(compare):
    outcome = compare(before=[BOS], template=edited("Be helpful.", "Be nice."))
    assert outcome.causes == ["template-differs", "bos-added"]


@slow
@pytest.mark.parametrize("shows", ["ids", "counts"])
def test_json_spacing_is_allowed(shows, compare):
    outcome = compare(json_layout={"separators": (",", ":")}, shows=shows)
    assert (outcome.exit, outcome.codes) == (0, set())


@slow
def test_a_space_that_the_template_puts_after_a_part_is_allowed(compare):
    """Gemma 4's does so, and vLLM hands it parts where llama.cpp hands it a string."""
    content = "message.content if message.content is string else message.content[0].text + ' '"
    files = write_model(edited("message.content", content))
    outcome = compare(files=files, template=edited("message.content", "message.content + ' '"))
    assert (outcome.exit, outcome.codes) == (0, set())


@slow
def test_another_date_is_allowed(compare):
    files = write_model(edited("Be helpful.", "It is {{ strftime_now('%d %b %Y') }}."))
    outcome = compare(files=files, template=edited("Be helpful.", "It is 26 Jul 2024."))
    assert (outcome.exit, outcome.codes) == (0, set())


@slow
def test_earlier_reasoning_is_laid_out_as_the_model_has_it(compare):
    own = edited("{{ message.content }}", "{{ message.reasoning_content }}{{ message.content }}")
    stale = own.replace("reasoning_content", "reasoning_content | upper")
    assert compare(files=write_model(own), template=own).exit == 0
    outcome = compare(files=write_model(own), template=stale)
    assert outcome.causes == ["template-differs"]
    assert message_of(outcome).startswith("with earlier reasoning")


@pytest.mark.slow
def test_a_serves_own_default_for_thinking_warns_unless_the_tier_sets_it(compare):
    off = {"variables": {"enable_thinking": False}}
    assert compare(**off, tier='thinking_mode = "disabled"').codes == set()
    outcome = compare(**off)
    assert (outcome.exit, outcome.codes) == (0, {"template-default-differs"})


@slow
def test_a_switch_that_the_serve_does_not_set_hides_no_other_tokenization(compare):
    files = write_model(edited("Be helpful.", "Be {{ reasoning_effort or 'helpful' }}."))
    table = json.loads(tokenizer_json())
    table["model"]["merges"].remove("Not e")
    calls_differ = edited(" CALL ", " CALLING ")
    outcome = compare(files=files, template=calls_differ, tokenizer=json.dumps(table))
    assert outcome.codes == {"template-differs", "tokenization-differs"}


@pytest.mark.slow
def test_default_sampling_is_held_against_generation_config(compare):
    files = write_model(generation_config={"temperature": 0.6, "top_p": 0.9, "top_k": 0})
    own = {"temperature": 0.6, "top_p": 0.9, "top_k": -1}
    assert compare(files=files, sampling=own).codes == set()
    outcome = compare(files=files, sampling=own | {"temperature": 0.8})
    assert (outcome.exit, outcome.codes) == (0, {"sampling-defaults-differ"})
    assert message_of(outcome).endswith("temperature 0.8 for 0.6")


@slow
def test_a_chat_that_the_template_refuses_is_left_out_and_named(compare):
    refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('No.') }}{% endif %}"
    outcome = compare(files=write_model(refusal + TEMPLATE))
    assert outcome.exit == 0
    assert outcome.result("template")["detail"].endswith("for a system message, a tool result")


def test_a_format_without_a_template_is_not_checked(compare):
    outcome = compare(files=write_model(None))
    assert (outcome.exit, outcome.causes) == (3, ["template-not-checked"])
    assert "has no Jinja chat template" in message_of(outcome)


@slow
def test_a_serve_that_shows_nothing_of_its_prompts_does_not_pass(compare):
    outcome = compare(shows="nothing")
    assert (outcome.exit, outcome.causes) == (3, ["template-not-checked"])


FOREVER = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
DOUBLING = (
    "{% set s = namespace(text='x') %}"
    "{% for _ in range(99) %}{% set s.text = s.text + s.text %}{% endfor %}"
)


@pytest.mark.parametrize(
    ("template", "why"),
    [
        (FOREVER, "ran past its CPU time"),
        ("{{ 'x' * 2 ** 33 }}", "needs over 512 MiB"),
        ("{{ 'x' * 200000 }}", "makes 200,000 characters"),
        pytest.param(DOUBLING, "needs over 512 MiB", marks=slow),
        pytest.param("{{ 9 ** (9 ** 9) }}", "ran past its CPU time", marks=slow),
        pytest.param("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "itself", marks=slow),
        pytest.param("{{ messages.append(1) }}", "sandbox refused", marks=slow),
        pytest.param("\n{% if %}", "not valid Jinja: line 2", marks=slow),
        pytest.param("{{ nothing.here }}", "'nothing' is undefined", marks=slow),
    ],
)
def test_a_template_that_loops_swells_or_fails_is_stopped(template, why, compare, monkeypatch):
    if "CPU" in why:
        monkeypatch.setattr("preflight_checks.template.reference._CPU_S", 0.2)
    outcome = compare(files=write_model(template))
    assert (outcome.exit, outcome.causes) == (3, ["model-files-unusable"])
    assert why in message_of(outcome)


@slow
def test_a_tokenizer_that_does_not_load_is_named(compare):
    outcome = compare(files=write_model(tokenizer={"model": 1}))
    assert (outcome.exit, outcome.causes) == (3, ["model-files-unusable"])
    assert "tokenizer.json can't be loaded" in message_of(outcome)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("tokenizer.json", "version https://git-lfs.example/spec/v1\n", "git lfs pull"),
        ("tokenizer_config.json", "{", "tokenizer_config.json: it is not JSON"),
        ("generation_config.json", "[]", "generation_config.json: expected a JSON object"),
        ("generation_config.json", '{"top_p": "0.9"}', 'top_p must be a number, and is "0.9"'),
        ("generation_config.json", '{"top_p": NaN}', "top_p must be a number, and is NaN"),
        ("chat_template.jinja", "x" * (2**20 + 1), "it is over 1 MiB"),
    ],
    ids=["pointer", "cut", "list", "text", "nan", "large"],
)
def test_a_bad_file_is_refused_before_anything_is_sent(name, text, words, sim, gate):
    (write_model() / name).write_text(text)
    outcome = gate(serve := sim(), tier='model_files = "model"')
    assert (outcome.exit, serve.requests) == (2, [])
    assert words in outcome.err


def test_a_folder_that_is_missing_or_empty_is_refused(sim, gate):
    serve = sim()
    assert "model is not a folder" in gate(serve, tier='model_files = "model"').err
    Path("model").mkdir()
    assert "has no tokenizer.json" in gate(serve, tier='model_files = "model"').err


def test_a_missing_extra_says_what_to_install(sim, gate, monkeypatch):
    monkeypatch.setattr("preflight.config.model_files.find_spec", lambda name: None)
    outcome = gate(sim(), None, "--model-files", write_model())
    assert outcome.exit == 2
    assert "pip install 'serve-preflight[template]'" in outcome.err


def test_the_key_and_the_flag_add_the_check(sim, cli):
    url, folder = sim().url, write_model()
    Path("site").mkdir()
    Path("site/p.toml").write_text(f'[tiers.a]\nbase_url = "{url}"\nmodel_files = "../model"\n')

    def plan(*flags):
        outcome = cli("--config", "site/p.toml", "--tier", "a", "--dry-run", *flags)
        return outcome.out + outcome.err

    assert "run smoke, json, needle, tools, template against" in plan()
    assert "run smoke against" in plan("--checks", "smoke")
    assert "run smoke, template against" in plan("--checks", "smoke", "--model-files", folder)


@pytest.mark.parametrize(
    "tables",
    [
        {"tokenizer_config": {"chat_template": "T", "bos_token": {"content": "<s>"}}},
        {
            "tokenizer_config": {"chat_template": [{"name": "default", "template": "T"}]},
            "special_tokens_map": {"bos_token": "<s>"},
        },
        {"chat_template": {"chat_template": "T"}, "tokenizer_config": {"bos_token": "<s>"}},
    ],
)
def test_a_template_is_found_wherever_transformers_keeps_it(tables):
    files = read_model_files(write_model(None, **tables))
    assert (files.template_for(tools=True), files.special_tokens) == ("T", {"bos_token": "<s>"})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_that_windows_saved_are_read_the_same(encoding):
    digest = read_model_files(folder := write_model()).digest()
    for path in folder.iterdir():
        path.write_text(path.read_text(), encoding, newline="\r\n")
    assert read_model_files(folder).digest() == digest


@slow
def test_evidence_stops_counting_when_the_files_change(sim, cli):
    write_config(sim(through=Templated()).url, 'checks = ["template"]\nmodel_files = "model"')
    write_model()
    assert cli("--tier", "fast").exit == 0
    assert (verified := cli("verify", "--allow-simulated")).exit == 0, verified.out
    write_model(edited("Be helpful.", "Be nice."))
    outcome = cli("verify", "--allow-simulated")
    assert outcome.exit != 0
    assert "model_files" in outcome.out


@slow
def test_a_replay_tells_a_fixed_serve_from_changed_files(sim, cli):
    stale = edited("Be helpful.", "Be nice.")
    serve = Templated(stale)
    write_config(sim(through=serve).url, 'checks = ["template"]\nmodel_files = "model"')
    write_model()
    run = Path("evidence", "fast", cli("--tier", "fast", "--json").json["run_id"])
    assert cli("replay", run).exit == 1
    write_model(stale)
    assert cli("replay", run).exit == 3
    write_model()
    serve.template = TEMPLATE
    assert cli("replay", run).exit == 0
