"""A machine as tables, for `info` and the profile."""

from facedet_fast.profiling.machine import Machine
from facedet_fast.reports.page import Block, Table


def hardware_table(machine: Machine) -> Table:
    rows = [
        ("CPU", f"{machine.cpu}, {machine.logical_cpus or 'unknown'} logical CPUs"),
        ("GPU", ", ".join(machine.gpus) or "none found"),
        ("Instruction set", machine.instruction_set),
        ("Threads", str(machine.threads)),
        ("System", machine.system),
        ("Versions", ", ".join(f"{name} {number}" for name, number in machine.versions.items())),
    ]
    return Table(("Machine", ""), rows, text_columns=(0, 1))


def feature_tables(machine: Machine) -> list[Block]:
    kinds = {
        "Backend": machine.backends,
        "Instruction set": machine.instruction_sets,
        "Precision": machine.precisions,
    }
    blocks: list[Block] = []
    for kind, features in kinds.items():
        rows = [(name, "yes" if f.available else "no", f.detail) for name, f in features.items()]
        blocks += ["", Table((kind, "Available", ""), rows, text_columns=(0, 1, 2))]
    return blocks
