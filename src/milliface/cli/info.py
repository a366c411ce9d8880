"""milliface info"""

import argparse

from milliface import __version__
from milliface.cli.messages import printable
from milliface.cli.options import MODEL_HELP
from milliface.codegen.instruction_sets import host, supported
from milliface.codegen.library import cache_directory
from milliface.graph import Filter, Graph
from milliface.graph.model_file import Model
from milliface.models import FAMILIES, model_path, open_model
from milliface.models.mtcnn import Mtcnn, pyramid
from milliface.models.mtcnn_networks import SIDES
from milliface.models.single_shot import NETWORK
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
        ("precision", ", ".join(dict.fromkeys(graph.precision for graph in graphs))),
        ("weights", f"{weights:,}"),
        ("multiply-adds", _work(model)),
        ("threshold", FAMILIES[model.family].threshold),
        *model.provenance.items(),
        ("milliface", __version__),
        ("instruction set", f"{host().name} (this CPU runs {', '.join(isa.name for isa in supported())})"),
        ("threads", available_cpus()),
        ("code cache", cache_directory()),
    ]
    for name, value in facts:
        print(printable(f"{name:16} {value}"))
    for name, graph in model.graphs.items() if options.layers else ():
        _print_layers(name, graph)
    return 0


def _work(model: Model) -> str:
    if model.family != Mtcnn.name:
        return f"{model.graphs[NETWORK].multiply_adds(*VGA):,} at 640x480"
    first = sum(model.graphs["pnet"].multiply_adds(*size) for size in pyramid(VGA, None, Mtcnn.settings({})))
    second, third = (model.graphs[name].multiply_adds(SIDES[name], SIDES[name]) for name in ("rnet", "onet"))
    return f"{first:,} at 640x480, then {second:,} for each proposal to R-Net and {third:,} for each to O-Net"


def _print_layers(name: str, graph: Graph) -> None:
    sizes = graph.sizes(*((SIDES[name],) * 2 if name in SIDES else VGA))
    print(f"\n{name if name in SIDES else 'layer':20} {'operator':10} {'window':7} {'output':>11}  inputs")
    for node in graph.nodes:
        window = "{}x{}/{}".format(*node.window[:3])
        output = "{2}x{1}x{0}".format(graph.channels[node.name], *sizes[node.name])
        print(printable(f"{node.name:20} {type(node).__name__:10} {window:7} {output:>11}  {', '.join(node.inputs)}"))
