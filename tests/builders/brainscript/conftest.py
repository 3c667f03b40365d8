"""Building BrainScript in a folder of the test's own."""

import logging

import pytest

from dtrain.builders import find_builder
from dtrain.config import parse_text
from dtrain.errors import DtrainError


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Builds members that follow the line `x = Input {4}`, so the text starts on line 2 of "job"."""
    monkeypatch.chdir(tmp_path)
    return lambda text: find_builder(
        parse_text(f"BrainScriptNetworkBuilder = {{ x = Input {{4}}\n{text}\n}}", "job")
    ).build()


@pytest.fixture
def refusal(build):
    def refusal(text):
        with pytest.raises(DtrainError) as caught:
            build(text)
        return str(caught.value)

    return refusal


@pytest.fixture
def printed(build, caplog):
    """What `Print` shows for an expression."""

    def printed(expression, members=""):
        with caplog.at_level(logging.INFO, "dtrain"):
            build(f"shown = Print ({expression})\n{members}")
        return caplog.messages[-1]

    return printed
