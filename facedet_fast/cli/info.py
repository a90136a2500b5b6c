"""`facedet-fast info`: what can run on this machine, and why the rest cannot."""

import argparse
import json


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("info", help="list the backends available, and why any is not")
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    import dataclasses

    from facedet_fast.profiling.machine import describe_machine
    from facedet_fast.reports.machine_tables import feature_tables, hardware_table
    from facedet_fast.reports.terminal import print_blocks

    machine = describe_machine()
    if arguments.json:
        print(json.dumps(dataclasses.asdict(machine)))
    else:
        print_blocks([hardware_table(machine), *feature_tables(machine)])
    return 0
