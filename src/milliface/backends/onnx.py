"""Running a graph on ONNX Runtime, with any of its execution providers."""

import json
import os
import re
from bisect import bisect
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from milliface.arrays import Array, Pixels
from milliface.backends.devices import CPU, Device
from milliface.backends.pool import Pool
from milliface.backends.portable import HeadRanges
from milliface.backends.portable.backend import PortableBackend
from milliface.errors import needs_extra
from milliface.graph import IMAGE, Filter, Graph

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read when the library loads.

with needs_extra("onnx", "the onnx back end"):
    import onnx  # noqa: F401  # So that its absence is this back end's error.
    import onnxruntime

    from milliface.backends.onnx_writer import to_onnx

_ANY_SIZE = (CPU, "cuda", "rocm")
"""Other providers compile for fixed shapes, and so get a session for each size."""

_DEFAULT_OPTIONS = {
    "coreml": {"ModelFormat": "MLProgram"},
    "cuda": {"cudnn_conv_algo_search": "HEURISTIC"},  # The default tries every algorithm again at each new size.
    "qnn": {"offload_graph_io_quantization": "0"},
}


class OnnxBackend(PortableBackend):
    def __init__(self, graph: Graph, device: str | None = None, heads: HeadRanges | None = None) -> None:
        super().__init__(graph, heads)
        onnxruntime.disable_telemetry_events()
        self._device = Device(device, "onnx")
        present = {CPU: "CPUExecutionProvider"} if self._device.name == CPU else providers()
        self._name = _short_name(self._device.name)
        if self._name not in present:
            raise self._device.absent(present)
        if self._name == CPU:
            self._device.take_no_options()
        self._provider = present[self._name]
        self._pixels = np.float32 if self._name == "coreml" and not graph.is_integer else np.uint8  # It has no uint8.
        self._shared = cache(lambda process, threads: self._session(None, threads))
        self._sized = Pool(self._session)
        if self._name != CPU and self._name in _ANY_SIZE:
            self._shared(os.getpid(), 1)  # If its driver is missing, say so now.

    def _real_outputs(self, images: Array, threads: int) -> list[Array]:
        images = images.astype(self._pixels, copy=False)
        if self._name in _ANY_SIZE:
            session = self._shared(os.getpid(), threads if self._name == CPU else 1)
            return list(session.run(None, {IMAGE: images}))
        with self._sized.borrowed(images.shape[1:3], threads) as session:
            each = [session.run(None, {IMAGE: image[None]}) for image in images]
        return [np.concatenate(outputs) for outputs in zip(*each, strict=True)]

    def layer_seconds(self, image: Pixels, floor: int, runs: int) -> list[dict[str, float]]:
        """From ONNX Runtime's profiler, which on other providers times only the handing over of work."""
        if self._name != CPU:
            return []
        with TemporaryDirectory() as folder:
            session = self._session(None, 1, Path(folder, "profile"))
            for _ in range(runs):
                session.run(None, {IMAGE: self.graph.padded(image)[None]})
            events = json.loads(Path(session.end_profiling()).read_bytes())
        kernels = [event for event in events if event["name"].endswith("_kernel_time")]
        # A fused kernel is named after one of its nodes, and `to_onnx` numbers those in the order of the layers.
        places = [
            place for place, node in enumerate(to_onnx(self.portable, pads=False).graph.node) if node.op_type == "Conv"
        ]
        layers = [node.name.partition(":")[2] for node in self.portable.graph.nodes if isinstance(node, Filter)]
        each: list[dict[str, float]] = [defaultdict(float) for _ in range(runs)]
        for number, kernel in enumerate(kernels):
            name, place = kernel["args"]["op_name"], re.search(r"/(\d+)/", kernel["name"])
            if "Conv" in name and place:
                name = layers[bisect(places, int(place[1])) - 1]
            each[number * runs // len(kernels)][name] += kernel["dur"] * 1e-6
        return each

    def _session(self, size: tuple[int, int] | None, threads: int, profile: Path | None = None) -> Any:
        model = to_onnx(self.portable, size, pads=False, pixels=self._pixels).SerializeToString()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.enable_mem_pattern = False  # It would keep a plan for every size that it has seen.
        options.log_severity_level = 3
        if profile:
            options.enable_profiling, options.profile_file_prefix = True, str(profile)
        if self._name == CPU:
            return onnxruntime.InferenceSession(model, options, providers=[self._provider])
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        session = self._on_device(model, options)
        parts = session.get_provider_graph_assignment_info()
        left = [part for part in parts if part.ep_name != self._provider]
        self._device.leaves_to_cpu([node.op_type for part in left for node in part.get_nodes()])
        return session

    def _on_device(self, model: bytes, options: Any) -> Any:
        """Left to itself, ONNX Runtime takes the CPU when a provider fails to start."""
        settings = _DEFAULT_OPTIONS.get(self._name, {}) | self._device.options
        if self._name == "qnn" and "backend_path" not in settings:
            settings.setdefault("backend_type", "htp")
        others = [name for name in providers() if name != self._name]
        try:
            if plugged_in := _plugin_devices(self._provider):
                options.add_provider_for_devices(plugged_in[:1], settings)
            chosen = None if plugged_in else [(self._provider, settings)]
            session = onnxruntime.InferenceSession(model, options, providers=chosen, enable_fallback=0)
        except Exception as error:  # Its errors share no other base class.
            raise self._device.failed(others, error) from error
        if self._provider not in session.get_providers():
            raise self._device.failed(others, "its libraries or its driver did not load")
        return session


def providers() -> dict[str, str]:
    """The installed execution providers, by their short names. Azure's is not one: it calls a remote service."""
    _register_qnn()
    names = {*onnxruntime.get_available_providers(), *(each.ep_name for each in onnxruntime.get_ep_devices())}
    return {_short_name(name): name for name in sorted(names - {"AzureExecutionProvider"})}


def _short_name(provider: str) -> str:
    name = provider.removesuffix("ExecutionProvider").lower()
    return "directml" if name == "dml" else name


def _plugin_devices(provider: str) -> list[Any]:
    """The devices of a provider that is a library of its own, those other than the CPU first."""
    devices = [d for d in onnxruntime.get_ep_devices() if d.ep_name == provider and "library_path" in d.ep_metadata]
    return sorted(devices, key=lambda each: -int(each.device.type))


@cache
def _register_qnn() -> None:
    with suppress(ImportError):
        import onnxruntime_qnn as plugin

        if hasattr(plugin, "get_library_path") and not _plugin_devices(plugin.get_ep_name()):
            onnxruntime.register_execution_provider_library(plugin.get_ep_name(), plugin.get_library_path())
