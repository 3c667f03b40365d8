import logging

import pytest


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO)


@pytest.fixture(params=["one block", "tiny blocks"])
def any_blocks(request, monkeypatch):
    """Results and line numbers must not depend on where a large file is cut into blocks."""
    if request.param == "tiny blocks":
        monkeypatch.setattr("dtrain_readers.tokens.BLOCK_BYTES", 5)
