"""Mistakes that must stop a job before its first command has run."""

import pytest


@pytest.mark.parametrize(
    ("argument", "word"),
    [
        ("test=[file=absent.txt]", "absent.txt"),
        ("dump=[modelPath=out/other.dnn]", "other.dnn"),
        ("dump=[action=edit; editPath=absent.mel]", "absent.mel"),
        ("dump=[action=plott]", "Did you mean 'plot'"),
        ("dump=[outputFile=$Nowhere$/x]", "Nowhere"),
        ("dump=[action=train; SGD=[minibatchSize=1]]", "maxEpochs"),
        ("test=[reader=[readerType=UCIFastRaeder]]", "Did you mean 'UCIFastReader'"),
        ("test=[deviceId=gpu]", "deviceId"),
        ("test=[backend=fast]", "reference"),
        ("command=train:tset", "Did you mean 'test'"),
        ("type=double", "precision"),
        ("stallTimeout=0", "stallTimeout"),
    ],
)
def test_nothing_runs(demo, tmp_path, argument, word):
    assert word in demo(argument).failed()
    assert not (tmp_path / "out").exists()


def test_all_missing_files_are_named_at_once(demo):
    message = demo("train=[file=first.txt]", "test=[file=second.txt]").failed()
    assert "first.txt" in message
    assert "second.txt" in message


def test_a_file_that_an_earlier_command_writes_is_not_missed(demo):
    copy = "copy=[action=write; file=test.txt; outputPath=out/copy; outputNodeNames=features]"
    again = "write=[file=./out/copy.features; reader=[readerType=UCIFastReader; features=[start=0; dim=2]]]"
    assert demo(copy, again, "command=train:copy:write").succeeded().count("Total Samples Evaluated = 300") == 2


def test_only_the_keys_that_a_reader_lists_are_files(demo):
    demo("command=train", "reader=[token=EOS]", "train=[SGD=[maxEpochs=1]]").succeeded()


def test_a_finished_training_needs_neither_data_nor_network(demo, tmp_path):
    demo("command=train").succeeded()
    (tmp_path / "train.txt").unlink()
    (tmp_path / "spirals.ndl").unlink()
    assert "Final Results" in demo().succeeded()
