"""Where Keras 3 on TensorFlow departs from its manual; quantization; overlaps."""

from typing import Any

import numpy as np
import train
from framework import L, keras
from recipe import Draw, Recipe, Sampler, Tensor, Training, chain, fan


def attention(d: Draw, **options: Any) -> Any:
    return L.MultiHeadAttention(d.heads, d.k, **options)


def post_norm_block(d: Draw, x: Tensor) -> Tensor:
    return L.LayerNormalization()(L.Add()([x, attention(d)(x, x)]))


def attentions_on_one_tensor(d: Draw) -> list[Tensor]:
    """The deepest runs first, and it alone sees the mask."""
    x = d.embedded()
    return [attention(d)(x, x), L.Dense(d.f)(attention(d)(x, x)), attention(d)(L.Dense(d.f)(x), x)]


def attention_through_aliases(d: Draw) -> list[Tensor]:
    """In inference a Dropout returns the tensor that it was given, and a model passes that in."""
    x, y = d.embedded(), d.embedded()
    inner = keras.Input(y.shape[1:])
    nested = keras.Model(inner, attention(d)(inner, inner))
    dropped = L.Dropout(0.5)(x)
    return [
        attention(d)(attention(d)(dropped, dropped), x),
        attention(d)(nested(y), y),
    ]


def decoder(d: Draw) -> Tensor:
    """Only the first block's cross-attention sees the memory's mask."""
    memory, x = d.embedded(), d.embedded()
    for _ in range(2):
        x = L.Add()([x, attention(d)(x, x, use_causal_mask=True)])
        x = L.Add()([x, attention(d)(x, memory)])
    return x


def pooling_after_attention(d: Draw) -> list[Tensor]:
    """These calls record the mask while the graph is built, when it is still there."""
    x = post_norm_block(d, d.embedded())
    return fan(x, L.GlobalAveragePooling1D(), L.GRU(d.f))


def head(activation: str, loss: str, target: Sampler, *after: Any, **options: Any) -> Recipe:
    def build(d: Draw) -> Training:
        y = chain(train.mlp(d, activation), *(make() for make in after))
        return Training(y, train.sgd(d, 0.3), getattr(keras.losses, loss)(**options), [target])

    return build


def quantized(d: Draw, outputs: Any, mode: str = "int8", **options: Any) -> Any:
    model = d.model(outputs)
    model.quantize(mode, **options)
    rng = np.random.default_rng(d.vocab)
    for weight in model.weights:
        if weight.dtype == "int8":
            weight.assign(rng.integers(-127, 128, weight.shape).astype("int8"))
    return model


def int8_einsum(d: Draw) -> Any:
    layers = [
        L.EinsumDense("abc,cde->abde", (d.t, d.heads, d.f), bias_axes="de"),
        L.EinsumDense("abc,dec->abed", (d.t, d.k, d.f)),
        L.EinsumDense("abc,bcd->ad", (d.f,), "relu", "d"),
    ]
    return quantized(d, fan(d.series(), *layers))


def int8_embeddings(d: Draw) -> Any:
    tables = [L.ReversibleEmbedding(d.vocab, d.c, tie_weights=tied) for tied in (True, False)]
    ids, x = d.tokens(), d.series()
    outputs = [y for table in tables for y in (table(ids), table(x, reverse=True))]
    return quantized(d, [L.Embedding(d.vocab, d.f)(ids), *outputs])


def int8_weights_only(d: Draw) -> Any:
    config = keras.quantizers.Int8QuantizationConfig(activation_quantizer=None)
    return quantized(d, L.Dense(d.f)(d.series()), config=config)


def int4(block_size: int) -> Any:
    def build(d: Draw) -> Any:
        tables = [L.ReversibleEmbedding(d.vocab, d.c, tie_weights=tied) for tied in (True, False)]
        ids, x = d.tokens(), d.series()
        outputs = [y for table in tables for y in (table(ids), table(x, reverse=True))]
        heads = L.EinsumDense("abc,cde->abde", (d.t, d.heads, d.f), bias_axes="de")(x)
        outputs += L.EinsumDense("abcd,cde->abe", (d.t, 16))(heads), L.Dense(d.f)(L.Dense(24)(x))
        config = keras.quantizers.Int4QuantizationConfig(block_size=block_size)
        return quantized(d, outputs, "int4", config=config)

    return build


def overlaps(d: Draw) -> Training:
    m = keras.metrics
    metrics = [
        m.MeanIoU(d.classes, sparse_y_pred=False, ignore_class=0),
        m.IoU(d.classes, [0, 2], sparse_y_pred=False),
    ]
    y = L.Dense(d.classes, "softmax")(d.series())
    return Training(y, train.sgd(d, 0.5), "crossentropy", [train.labels], {"metrics": metrics})


def one_hot_overlaps(d: Draw) -> Training:
    metrics = [keras.metrics.OneHotMeanIoU(d.classes), keras.metrics.OneHotIoU(d.classes, [1, 3])]
    y = train.mlp(d, "softmax")
    return Training(y, train.sgd(d, 0.5), "ce", [train.one_hot], {"metrics": metrics})


def binary_overlap(d: Draw) -> Training:
    metrics = [keras.metrics.BinaryIoU([1], threshold=0.4)]
    y = L.Dense(1, "sigmoid")(d.series())
    return Training(y, train.sgd(d, 0.5), "crossentropy", [train.bits], {"metrics": metrics})


SPARSE = "SparseCategoricalCrossentropy"
# Keras 2 has these too, in legacy.py.
HEADS: dict[str, Recipe] = {
    "sigmoid_for_categorical": head("sigmoid", "CategoricalCrossentropy", train.one_hot),
    "softmax_for_several_labels": head("softmax", "CategoricalCrossentropy", train.bits),
    "softmax_for_binary": head("softmax", "BinaryCrossentropy", train.one_hot),
    "sigmoid_from_logits": head("sigmoid", "BinaryCrossentropy", train.bits, from_logits=True),
    "sigmoid_reshaped": head(
        "sigmoid", SPARSE, train.labels, lambda: L.Reshape((1, -1)), L.Flatten
    ),
    "sigmoid_ignored_class": head("sigmoid", SPARSE, train.labels_with_void, ignore_class=-1),
    "softplus_for_sparse": head("softplus", SPARSE, train.labels),
    "softmax_for_binary_focal": head("softmax", "BinaryFocalCrossentropy", train.one_hot),
    "sigmoid_for_categorical_focal": head("sigmoid", "CategoricalFocalCrossentropy", train.one_hot),
}

CASES: dict[str, Recipe] = {
    "attentions_on_one_tensor": attentions_on_one_tensor,
    "attention_through_aliases": attention_through_aliases,
    "decoder": decoder,
    "pooling_after_attention": pooling_after_attention,
    "token_loss_after_block": lambda d: train.tagger(d, post_norm_block(d, d.embedded())),
    "token_loss_after_attention": lambda d: train.tagger(d, attention(d)(*[d.embedded()] * 2)),
    **HEADS,
    "sigmoid_through_identity": head("sigmoid", SPARSE, train.labels, L.Identity),
    "random_crop": lambda d: chain(
        d.image(), L.RandomCrop(4, 4), L.Conv2D(d.f, 2), L.GlobalMaxPooling2D()
    ),
    "int8_dense": lambda d: quantized(
        d, fan(d.series(), L.Dense(d.f), L.Dense(d.f, "relu", False))
    ),
    "dice": train.loss("Dice", "sigmoid", train.bits, 1, axis=-1),
    "tversky": train.loss("Tversky", "sigmoid", train.bits, 1, alpha=0.2, beta=0.8),
    "overlaps": overlaps,
    "one_hot_overlaps": one_hot_overlaps,
    "binary_overlap": binary_overlap,
    "int8_einsum": int8_einsum,
    "int8_embeddings": int8_embeddings,
    "int8_weights_only": int8_weights_only,
    "int4_by_channel": int4(-1),
    "int4_in_groups": int4(5),
}
