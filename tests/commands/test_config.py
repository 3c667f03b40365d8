"""`dtrain config`, and how subcommands are found."""

import re


def test_each_value_has_its_origin_and_the_output_is_a_job(demo, dtrain, tmp_path):
    output = dtrain("config", "configFile=demo.cntk", "OutputDir=out", "train=[SGD=[maxEpochs=3]]").succeeded()
    assert re.search(r"maxEpochs = 3 +# argument 3\n", output)
    assert re.search(r"modelPath = out/spirals.dnn +# demo.cntk, line 8; \$OutputDir\$ from argument 2\n", output)
    (tmp_path / "merged.cntk").write_text(output)
    again = dtrain("config", "configFile=merged.cntk").succeeded()
    assert re.sub(" *#.*", "", again) == re.sub(" *#.*", "", output)


def test_mistakes_in_the_command_line(dtrain):
    assert "'dtrain config configFile=job.cntk'" in dtrain("config", "job.cntk").failed()
    assert "'dtrain check configFile=job.cntk'" in dtrain("check").failed()
    assert "Did you mean 'check'?" in dtrain("chekc", "configFile=job.cntk").failed()
