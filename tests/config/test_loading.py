"""Arguments, config files and includes."""

from pathlib import Path

import pytest

from dtrain.config import load_arguments
from dtrain.errors import DtrainError, Location


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "line", ["include=part.cntk", '   include = "part.cntk"  # shared', "include=job.cntk+part.cntk"]
)
def test_included_values_keep_their_own_file_and_line(line):
    Path("job.cntk").write_text(f"t = [\n{line}\n after = 1\n]")
    Path("part.cntk").write_text("\n\ninside = 2\n")
    block = load_arguments(["configFile=job.cntk", "t=[last=3]"]).block("t")
    assert [block.require(key).location for key in ("inside", "after", "last")] == [
        Location("part.cntk", 3),
        Location("job.cntk", 3),
        Location("argument 2"),
    ]


def test_a_brainscript_include_is_left_alone():
    Path("job.cntk").write_text('builder = {\ninclude "layers.bs"\n}')
    top = load_arguments(["configFile=job.cntk"])
    assert 'include "layers.bs"' in top.require("builder").raw.text
    assert top.config_files == (Path("job.cntk").resolve(),)


def test_comments_in_another_encoding_do_no_harm():
    Path("job.cntk").write_bytes("a = 1 # größer\n".encode("latin-1") + "# 训练\nb = 2".encode("gbk"))
    top = load_arguments(["configFile=job.cntk"])
    assert (top.integer("a"), top.integer("b")) == (1, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["configFile=", "job.cntk"], "argument 1: configFile= has no value.*'job.cntk'"),
        (["a=1", "currentDirectory=nowhere"], "argument 2: .*'nowhere'"),
        (["include=$dir$/x"], "before variables have values"),
        (["a=1", "b="], "argument 2: 'b' has no value"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(DtrainError, match=message):
        load_arguments(arguments)
