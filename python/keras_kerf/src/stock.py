"""The layer of Kerf's C++ library that has the class and the options of one of Keras's."""

import json
from typing import Any

import numpy as np
from kerf import _core

from .tracing import outside_trace


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode()
    if callable(value):
        return {"config": getattr(value, "__name__", repr(value))}
    return np.asarray(value).tolist()


def stock_layer(layer: Any, with_vocabulary: bool) -> _core.StockLayer:
    own = next(kind for kind in type(layer).__mro__ if kind.__module__.startswith("keras.src."))
    options = own.get_config(layer) | {"dtype": layer.dtype_policy.name}  # type: ignore[attr-defined]
    lookup = getattr(layer, "_lookup_layer", layer)
    if hasattr(lookup, "lookup_table"):
        is_known = with_vocabulary and lookup.vocabulary_size() > lookup._token_start_index()
        weighs = is_known and lookup.output_mode == "tf_idf"
        options["vocabulary"] = lookup.get_vocabulary() if is_known else None
        options["idf_weights"] = lookup.idf_weights_const.numpy() if weighs else None
    serialized = {"module": "keras.layers", "class_name": own.__name__, "config": options}
    return outside_trace(lambda: _core.StockLayer.from_json(json.dumps(serialized, default=_plain)))
