"""milliface info"""

import argparse

from milliface import __version__
from milliface.cli.messages import printable
from milliface.cli.options import MODEL_HELP
from milliface.codegen.instruction_sets import host, supported
from milliface.codegen.library import cache_directory
from milliface.graph import Filter, Graph
from milliface.models import FAMILIES, model_path, open_model
from milliface.parallel import available_cpus

VGA = (480, 640)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", default="milli", help=f"{MODEL_HELP} (default: milli)")
    parser.add_argument("--layers", action="store_true", help="also list the layers")


def run(options: argparse.Namespace) -> int:
    model, path = open_model(options.model), model_path(options.model)
    graphs = model.graphs.values()
    weights = sum(node.weight.size for graph in graphs for node in graph.nodes if isinstance(node, Filter))
    facts = [
        ("model", f"{path} ({path.stat().st_size:,} bytes)"),
        ("family", model.family),
        ("precision", "int8" if model.is_integer else "float32"),
        ("weights", f"{weights:,}"),
        ("multiply-adds", f"{sum(graph.multiply_adds(*VGA) for graph in graphs):,} at 640x480"),
        ("threshold", FAMILIES[model.family].threshold),
        *model.provenance.items(),
        ("milliface", __version__),
        ("instruction set", f"{host().name} (this CPU runs {', '.join(isa.name for isa in supported())})"),
        ("threads", available_cpus()),
        ("code cache", cache_directory()),
    ]
    for name, value in facts:
        print(printable(f"{name:16} {value}"))
    for graph in graphs if options.layers else ():
        _print_layers(graph)
    return 0


def _print_layers(graph: Graph) -> None:
    sizes = graph.sizes(*VGA)
    print(f"\n{'layer':16} {'operator':10} {'window':7} {'output':>11}  inputs")
    for node in graph.nodes:
        window = "{}x{}/{}".format(*node.window[:3])
        output = "{2}x{1}x{0}".format(graph.channels[node.name], *sizes[node.name])
        print(printable(f"{node.name:16} {type(node).__name__:10} {window:7} {output:>11}  {', '.join(node.inputs)}"))
