"""A Keras model as one of Kerf's programs, which can be exported, printed and profiled."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from keras.src import losses, tree
from keras.src.backend.common.keras_tensor import KerasTensor
from kerf import Error, _core, _runtime
from kerf._options import Shape, sizes

from . import dtypes
from .operands import Handles, as_array, convert_to_tensor, flatten, handles_of, tensors_of
from .shapes import compute_output_spec
from .tracing import temporaries


def _spec(x: Any) -> KerasTensor:
    """Of a batch like `x`, of any size."""
    name = dtypes.name_of(x.dtype)
    is_default = isinstance(x, np.ndarray) and name == "float64"
    return KerasTensor((None, *x.shape[1:]), None if is_default else name)


def _specs(structure: Any) -> Any:
    leaves, layout = flatten(structure)
    return layout.unflatten(_spec(x if hasattr(x, "shape") else as_array(x)) for x in leaves)


def _described(spec: KerasTensor, **more: str) -> dict[str, Any]:
    return {"shape": [-1 if n is None else n for n in spec.shape], "dtype": spec.dtype, **more}


def _names(structure: Any, own: Sequence[str] | None, letter: str) -> list[str]:
    """A dict's keys, or else the names that the model has for them."""
    leaves, layout = flatten(structure)
    paths = layout.paths()
    if all(any(isinstance(step, str) for step in path) for path in paths):
        return ["_".join(map(str, path)) for path in paths]
    if own is not None and len(set(own)) == len(own) == len(leaves):
        return list(own)
    return [f"{letter}{i}" for i in range(len(leaves))]


class ProgramSource:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._seen_x, self._seen_y = model._kerf.batch

    def _declared_inputs(self) -> Any:
        functional = getattr(self._model, "_functional", None) or self._model
        return getattr(functional, "_inputs_struct", None)

    def _inputs(self, x: Any = None, shapes: Sequence[Shape] = ()) -> Any:
        shapes = [[n if n >= 0 else None for n in sizes(shape)] for shape in shapes]
        declared = self._declared_inputs()
        known = next((s for s in (declared, x, self._seen_x) if s is not None), None)
        if known is None and shapes:
            known = [KerasTensor(shape) for shape in shapes]
            known = known[0] if len(known) == 1 else known
        if known is None:
            raise Error(
                f'Kerf does not know the inputs of model "{self._model.name}". Call its fit or '
                "predict first, or give a batch or shapes."
            )
        specs, layout = flatten(known if known is declared else _specs(known))
        if shapes and len(shapes) != len(specs):
            raise Error(f"shapes needs one shape for each of the {len(specs)} inputs.")
        given = shapes or [a.shape for a in flatten(None if x is None else _specs(x))[0]]
        if len(given) == len(specs):
            specs = [
                KerasTensor(shape if None in spec.shape[1:] or shapes else spec.shape, spec.dtype)
                for spec, shape in zip(specs, given)
            ]
        return layout.unflatten(specs)

    def _targets(self, y: Any, outputs: Any) -> Any:
        if y is not None or self._seen_y is not None:
            return _specs(self._seen_y if y is None else y)
        loss = self._model.loss
        if loss is None:
            return None
        is_sparse = loss in (
            "sparse_categorical_crossentropy",
            losses.sparse_categorical_crossentropy,
        )
        if is_sparse or isinstance(loss, losses.SparseCategoricalCrossentropy):
            return tree.map_structure(lambda o: KerasTensor(o.shape[:-1], "int32"), outputs)
        return outputs

    def _program(self, x: Any = None, y: Any = None, shapes: Sequence[Shape] = ()) -> _core.Program:
        model = self._model
        inputs = self._inputs(x, shapes)
        outputs = compute_output_spec(model.predict_step, (inputs,))
        input_specs, input_layout = flatten(inputs)
        target_specs, target_layout = flatten(self._targets(y, outputs))

        def predict(handles: Handles) -> Handles:
            with temporaries():
                results = model.predict_step((input_layout.unflatten(tensors_of(handles)),))
                return handles_of(map(convert_to_tensor, flatten(results)[0]))

        def train(handles: Handles) -> dict[str, _core.Tensor]:
            if not model.compiled:
                raise Error(f'Model "{model.name}" cannot train until its compile() is called.')
            with temporaries():
                given, count = tensors_of(handles), len(input_specs)
                data = input_layout.unflatten(given[:count]), target_layout.unflatten(given[count:])
                model.reset_metrics()  # So that the logs are of this batch alone.
                logs = model.train_step(data if target_specs else data[0])
                results = {name: convert_to_tensor(value).handle for name, value in logs.items()}
                model.reset_metrics()  # The step may have built some, which the first call missed.
                return results

        own = [spec.name for spec in flatten(self._declared_inputs())[0]]
        names = _names(inputs, own, "x")
        description = {
            "name": model.name,
            "inputs": [_described(spec, name=name) for spec, name in zip(input_specs, names)],
            "outputs": _names(outputs, getattr(model, "output_names", None), "y"),
            "targets": [_described(spec) for spec in target_specs],
            "runtime": json.loads(_runtime.current),
        }
        optimizer = getattr(model, "optimizer", None)
        rate = getattr(getattr(optimizer, "inner_optimizer", optimizer), "_learning_rate", None)
        handle = getattr(rate, "handle", None)  # A schedule has none.
        return _core.Program.from_steps(json.dumps(description), predict, train, handle)

    def _batch(self, x: Any, y: Any) -> tuple[Any, Any, None]:
        specs = flatten(self._inputs(x))[0]
        if x is None and any(None in spec.shape[1:] for spec in specs):
            raise Error(f'Model "{self._model.name}" has inputs of any size. Give a batch x.')
        ones = [np.ones([n or 1 for n in spec.shape], spec.dtype) for spec in specs if x is None]
        targets = [as_array(a).astype(_spec(as_array(a)).dtype) for a in flatten(y)[0]]
        return ones or [as_array(a) for a in flatten(x)[0]], targets or None, None
