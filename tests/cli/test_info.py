import json

import torch

from facedet_fast.cli import main


def test_the_tables_give_each_reason_that_the_json_does(capsys):
    assert main(["info", "--json"]) == 0
    machine = json.loads(capsys.readouterr().out)
    assert machine["backends"]["cpu"]["available"]
    assert bool(machine["gpus"]) == torch.cuda.is_available()
    assert main(["info"]) == 0
    words = " ".join(capsys.readouterr().out.split())
    for kind in "backends", "instruction_sets", "precisions":
        for name, feature in machine[kind].items():
            assert f"{name} {'yes' if feature['available'] else 'no'} {feature['detail']}" in words
