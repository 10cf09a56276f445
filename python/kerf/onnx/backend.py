"""Kerf behind ONNX's `Backend` interface. It needs the package `onnx`.

outputs = kerf.onnx.backend.prepare(onnx.load("model.onnx")).run([x])
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx.backend.base import Backend, BackendRep, namedtupledict

import onnx

from .. import _core
from .._core import Error
from .._options import as_json


class KerfRep(BackendRep):
    """A prepared model. It compiles when it is run, and threads may share it."""

    def __init__(self, model: onnx.ModelProto, **runtime: Any) -> None:
        content = np.frombuffer(model.SerializeToString(), np.uint8)
        self._core = _core.OnnxModel.from_bytes(content, as_json(**runtime))
        graph = model.graph
        initialized = {tensor.name for tensor in graph.initializer}
        self._inputs = [port.name for port in graph.input if port.name not in initialized]
        self._outputs = namedtupledict("Outputs", [port.name for port in graph.output])
        self._types = [port.type.tensor_type.elem_type for port in graph.output]

    def run(self, inputs: Any, **options: Any) -> tuple[np.ndarray, ...]:
        """Takes an array, a list of them, or a dict by name. The result may be indexed by name."""
        if options:
            raise Error(f"run takes no option {min(options)}. Give options to prepare.")
        if isinstance(inputs, Mapping):
            if set(inputs) != set(self._inputs):
                raise Error(f"The model has the inputs {self._inputs}, but got {list(inputs)}.")
            inputs = [inputs[name] for name in self._inputs]
        elif not isinstance(inputs, Sequence):
            inputs = [inputs]
        outputs = self._core.run([np.asarray(x) for x in inputs])
        return self._outputs(*map(_with_type, outputs, self._types))  # type: ignore[no-any-return]


def _with_type(array: np.ndarray, code: int) -> np.ndarray:
    """The bindings give bfloat16 as float32, since NumPy has none."""
    if code != onnx.TensorProto.BFLOAT16:
        return array
    return array.astype(onnx.helper.tensor_dtype_to_np_dtype(code))


class KerfBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: Any, device: str = "CPU", **runtime: Any) -> bool:
        """Whether Kerf has all of its operators and types."""
        try:
            cls.prepare(model, device, **runtime)
        except Error:
            return False
        return True

    @classmethod
    def prepare(cls, model: Any, device: str | None = "CPU", **runtime: Any) -> KerfRep:
        """Takes a ModelProto, its bytes or its path. The keywords are those of `kerf.load`."""
        if device is not None and not cls.supports_device(device):
            raise Error(f'Kerf runs on the device "CPU", and not on "{device}".')
        if isinstance(model, bytes):
            model = onnx.load_from_string(model)
        elif isinstance(model, str | os.PathLike):
            model = onnx.load(model)
        return KerfRep(model, **runtime)

    @classmethod
    def run_model(cls, model: Any, inputs: Any, device: str = "CPU", **runtime: Any) -> Any:
        return cls.prepare(model, device, **runtime).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Sequence[Any],
        device: str = "CPU",
        outputs_info: Any = None,
        opset_version: int | None = None,
        **runtime: Any,
    ) -> Any:
        make = onnx.helper
        given = dict(zip(filter(None, node.input), map(np.asarray, inputs)))
        ports = [
            make.make_tensor_value_info(name, make.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in given.items()
        ]
        results = [make.make_empty_tensor_value_info(name) for name in node.output if name]
        model = make.make_model(make.make_graph([node], node.op_type, ports, results))
        model.opset_import[0].version = opset_version or model.opset_import[0].version
        return cls.run_model(model, given, device, **runtime)


is_compatible = KerfBackend.is_compatible
prepare = KerfBackend.prepare
run = run_model = KerfBackend.run_model
run_node = KerfBackend.run_node
supports_device = KerfBackend.supports_device
