"""No finding code goes untested."""

import ast

import pytest

from preflight.evidence.codes import built_in_codes
from tests.conftest import ROOT

# Tests that need a real server don't run everywhere, and released/ lists every old code.
NOT_COUNTED = {"live", "released"}


def strings_in(node):
    constants = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
    return {each for each in constants if isinstance(each, str)}


def asserted_in(source):
    """The strings in a module's asserts and assert_*() calls, and in its tests' tables."""
    tree = ast.parse(source)
    found = [node.test for node in ast.walk(tree) if isinstance(node, ast.Assert)]
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            found += node.decorator_list
        elif isinstance(node, ast.Call) and ast.unparse(node.func).startswith("assert_"):
            found.append(node)
    used = {each.id for node in found for each in ast.walk(node) if isinstance(each, ast.Name)}
    for node in tree.body:
        if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", None) in used:
            found.append(node.value)
    return set().union(*map(strings_in, found))


@pytest.mark.slow
def test_every_code_is_asserted_by_some_test():
    paths = (ROOT / "tests").rglob("test_*.py")
    counted = [path for path in paths if NOT_COUNTED.isdisjoint(path.relative_to(ROOT).parts)]
    asserted = set().union(*(asserted_in(path.read_text()) for path in counted))
    assert [code for code in built_in_codes() if code not in asserted] == []


def test_a_code_that_is_only_mentioned_does_not_count():
    source = """
TABLE = ["in-table"]
UNUSED = ["in-unused-table"]

@parametrize("code", [*TABLE, "in-row"])
def test(code):
    outcome = run("in-setup")  # in-comment
    assert outcome.codes == {code, "in-assert"}, "in-message"
    assert_refused(outcome, "in-helper")
"""
    assert asserted_in(source) == {"code", "in-table", "in-row", "in-assert", "in-helper"}
