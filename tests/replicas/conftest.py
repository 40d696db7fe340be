import json

import pytest

from tests.conftest import write_config

QUICK = 'checks = ["smoke", "tools"]\ntool_batch = 2\nshared_prefix_tokens = 100\n'


def listing(*serves):
    return f"replicas = {json.dumps([getattr(each, 'url', each) for each in serves])}\n"


def verdicts(outcome):
    return {each["base_url"]: each["verdict"] for each in outcome.json["replicas"]}


def message(outcome, code):
    [found] = [each for each in outcome.findings if each["code"] == code]
    return found["message"]


@pytest.fixture
def fleet(sim):
    """Three healthy replicas, configured as the tier `fast`."""
    serves = [sim(), sim(), sim()]
    write_config(serves[0].url, QUICK + listing(*serves[1:]))
    return serves
