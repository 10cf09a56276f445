"""Graph structure, operations applied directly to tensors, and small well-known architectures."""

from collections.abc import Callable
from typing import Any

from framework import L, keras
from recipe import Draw, Recipe, Tensor, chain, fan


def ops(body: Callable[[Any, Tensor], Any]) -> Recipe:
    """A case made of `body(keras.ops, x)`, where x is (batch, time, features)."""
    return lambda d: body(keras.ops, d.input(d.t, d.even))


def sequential(d: Draw) -> Any:
    layers = [L.Conv2D(d.f, d.k, activation="relu"), L.MaxPooling2D(), L.Flatten(), L.Dropout(0.5)]
    return keras.Sequential([d.image(), *layers, L.Dense(d.classes, "softmax")])


def sequential_deferred(d: Draw) -> Any:
    """Has no Input: it learns its shape from build()."""
    model = keras.Sequential([L.Dense(d.f, "tanh"), keras.Sequential([L.Dense(d.c), L.ELU()])])
    x = d.vector()
    model.build(x.shape)
    d.samplers[model.inputs[0].name] = d.samplers[x.name]
    return model


def multi_io(d: Draw) -> Any:
    """Lists its inputs and outputs in an order other than that of their creation."""
    a, b, c = d.vector(), d.vector(), d.series()
    hidden = L.Dense(d.f, "tanh")(L.Concatenate()([a, b, L.GlobalMaxPooling1D()(c)]))
    return keras.Model([c, b, a], [L.Dense(d.f)(hidden), hidden, L.Subtract()([a, b])])


def dict_io(d: Draw) -> Any:
    """Its keys are not in alphabetical order."""
    a, b = d.vector(), d.vector()
    outputs = {"z": L.Subtract()([a, b]), "m": L.Dense(d.c + 2)(a)}
    return keras.Model({b.name: b, a.name: a}, outputs)


def nested_io(d: Draw) -> Any:
    a, b, c = d.vector(), d.vector(), d.vector()
    p, q, r = (L.Dense(d.f)(x) for x in (a, b, c))
    return keras.Model([{b.name: b, a.name: a}, c], {"pair": [q, p], "all": L.Add()([p, q, r])})


def siamese(d: Draw) -> Tensor:
    first, second = L.Dense(d.f, "tanh"), L.Dense(d.f)
    return L.Dot(1, normalize=True)([chain(d.vector(), first, second) for _ in range(2)])


def shared_depths(d: Draw) -> Tensor:
    shared = L.Dense(d.f, "tanh")
    early = shared(d.input(d.f))
    return L.Add()([early, chain(early, L.Dense(d.f), shared, shared)])


def block(d: Draw) -> Any:
    """A model to nest, from d.f features to d.f features."""
    x = keras.Input((d.f,))
    y = chain(x, L.Dense(d.f + 2, use_bias=False), L.BatchNormalization(), L.ELU(), L.Dense(d.f))
    return keras.Model(x, L.Add()([x, y]))


def nested_twice(d: Draw) -> Tensor:
    inner = block(d)
    return chain(d.input(d.f), inner, L.Dense(d.f, "tanh"), inner)


def nested_multi_io(d: Draw) -> list[Tensor]:
    a, b = keras.Input((d.f,)), keras.Input((d.f,))
    inner = keras.Model([a, b], [keras.Sequential([block(d), L.ELU()])(a), L.Subtract()([a, b])])
    return inner(inner([d.input(d.f), d.input(d.f)])[::-1])


def conv_bn(x: Tensor, conv: Any, activation: str | None = None) -> Tensor:
    x = chain(x, conv, L.BatchNormalization())
    return L.Activation(activation)(x) if activation else x


def conv(filters: int, size: int, strides: int = 1) -> Any:
    return L.Conv2D(filters, size, strides, "same", use_bias=False)


def classify(d: Draw, x: Tensor) -> Tensor:
    return chain(x, L.GlobalAveragePooling2D(), L.Dense(d.classes, "softmax"))


def resnet(d: Draw) -> Tensor:
    x = conv_bn(L.ZeroPadding2D(2)(d.image()), L.Conv2D(d.f, 5, use_bias=False), "relu")
    x = chain(x, L.ZeroPadding2D(1), L.MaxPooling2D(3, 2))
    for filters, strides in ((d.f, 1), (2 * d.f, 2)):
        skip = x if strides == 1 else conv_bn(x, conv(filters, 1, strides))
        x = conv_bn(conv_bn(x, conv(filters, 3, strides), "relu"), conv(filters, 3))
        x = L.ReLU()(L.Add()([skip, x]))
    return classify(d, x)


def mobilenet_v2(d: Draw) -> Tensor:
    x = L.ReLU(6.0)(conv_bn(d.image(), conv(d.f, 3)))
    for strides in (2, 1):
        y = L.ReLU(6.0)(conv_bn(x, conv(3 * d.f, 1)))
        y = L.ReLU(6.0)(conv_bn(y, L.DepthwiseConv2D(3, strides, "same", use_bias=False)))
        y = conv_bn(y, conv(d.f, 1))
        x = L.Add()([x, y]) if strides == 1 else y
    return classify(d, x)


def efficientnet(d: Draw) -> Tensor:
    x = conv_bn(chain(d.image(), L.Rescaling(1.5), L.Normalization()), conv(d.f, 3, 2), "swish")
    y = conv_bn(x, conv(2 * d.f, 1), "swish")
    y = conv_bn(y, L.DepthwiseConv2D(5, padding="same", use_bias=False), "swish")
    squeeze = chain(y, L.GlobalAveragePooling2D(), L.Reshape((1, 1, 2 * d.f)))
    excite = chain(squeeze, L.Conv2D(2, 1, activation="swish"), L.Conv2D(2 * d.f, 1))
    y = conv_bn(L.Multiply()([y, L.Activation("sigmoid")(excite)]), conv(d.f, 1))
    return classify(d, L.Add()([x, y]))


def unet(d: Draw) -> Tensor:
    def stage(x: Tensor) -> Tensor:
        return L.Conv2D(d.f, 3, padding="same", activation="elu")(x)

    top = stage(d.input(4 * d.k, 8, d.c, free=[0, 1]))
    middle = stage(L.MaxPooling2D()(top))
    x = stage(L.MaxPooling2D()(middle))
    x = stage(L.Concatenate()([L.Conv2DTranspose(d.f, 2, 2)(x), middle]))
    x = stage(L.Concatenate()([L.UpSampling2D()(x), top]))
    return L.Conv2D(1, 1, activation="sigmoid")(x)


def transformer_block(d: Draw, x: Tensor, causal: bool) -> Tensor:
    width, y = x.shape[-1], L.LayerNormalization(epsilon=1e-5)(x)
    x = L.Add()([x, L.MultiHeadAttention(d.heads, d.k)(y, y, use_causal_mask=causal)])
    y = chain(x, L.LayerNormalization(epsilon=1e-5), L.Dense(2 * width, "gelu"), L.Dense(width))
    return L.Add()([x, y])


def vit(d: Draw) -> Tensor:
    x = chain(d.image(), L.Conv2D(d.even, 3, 3), L.Reshape((-1, d.even)))
    x = transformer_block(d, transformer_block(d, x, False), False)
    return chain(x[:, 0], L.LayerNormalization(), L.Dense(d.classes))


def decoder(d: Draw) -> Tensor:
    tokens = d.tokens()
    positions = keras.ops.cumsum(keras.ops.ones_like(tokens), axis=1) - 1
    x = L.Embedding(d.vocab, d.even)(tokens) + L.Embedding(d.t, d.even)(positions)
    x = transformer_block(d, transformer_block(d, x, True), True)
    return chain(x, L.LayerNormalization(), L.Dense(d.vocab))


def seq2seq(d: Draw) -> Tensor:
    memory, *state = L.LSTM(d.f, return_sequences=True, return_state=True)(d.embedded())
    x = L.LSTM(d.f, return_sequences=True)(d.embedded(), initial_state=state)
    return L.Dense(d.vocab, "softmax")(L.Concatenate()([x, L.Attention()([x, memory])]))


CASES: dict[str, Recipe] = {
    "sequential": sequential,
    "sequential_deferred": sequential_deferred,
    "multi_io": multi_io,
    "dict_io": dict_io,
    "nested_io": nested_io,
    "siamese": siamese,
    "shared_depths": shared_depths,
    "nested_twice": nested_twice,
    "nested_multi_io": nested_multi_io,
    "free_spatial": lambda d: fan(
        chain(
            d.image(free=[0, 1]), L.Conv2D(d.f, d.k, 2, "same"), L.AveragePooling2D(3, 2, "same")
        ),
        L.GlobalAveragePooling2D(),
        L.Conv2DTranspose(d.c, 3, 2, "same"),
    ),
    "ops_arithmetic": ops(
        lambda _, x: [(2.0 * x - 1) / (x**2 + 0.5), 1.0 - abs(-x), 3 / (abs(x) + 1) + x * x]
    ),
    "ops_slicing": ops(lambda _, x: [x[:, -1], x[:, 1:-1, ::2], x[..., None, 2], x[:, ::-1, :3]]),
    "ops_elementwise": ops(
        lambda k, x: [
            k.log(k.exp(x) + k.sqrt(k.square(x) + 1)),
            k.sin(x) * k.cos(x) + k.erf(x),
            k.maximum(k.clip(x, -0.5, 1.0), k.tanh(x)),
        ]
    ),
    "ops_reductions": ops(
        lambda k, x: [
            k.sum(x, axis=1),
            k.mean(x, axis=(1, 2)),
            x - k.max(x, axis=-1, keepdims=True),
            k.min(x, axis=1) * k.var(x, axis=1),
        ]
    ),
    "ops_shapes": ops(
        lambda k, x: [
            k.transpose(k.reshape(x, (-1, x.shape[1], 2, x.shape[2] // 2)), (0, 3, 1, 2)),
            k.concatenate(k.split(x, 2, axis=-1)[::-1], axis=1),
            k.stack([x, k.squeeze(k.expand_dims(-x, 1), 1)], axis=2),
            k.pad(x, ((0, 0), (2, 1), (0, 1))),
        ]
    ),
    "ops_einsum": ops(
        lambda k, x: [
            k.einsum("btc,bsc->bts", x, L.Dense(x.shape[-1])(x)),
            k.matmul(k.transpose(x, (0, 2, 1)), k.softmax(x, axis=1)),
        ]
    ),
    "ops_where": ops(lambda k, x: k.where(k.logical_and(x > -0.5, x < 1), x, 0.1 * x - 2)),
    "ops_integer_outputs": ops(
        lambda k, x: [k.argmax(x, axis=-1), x >= 0.25, k.cast(3 * x, "int32")]
    ),
    "resnet": resnet,
    "mobilenet_v2": mobilenet_v2,
    "efficientnet": efficientnet,
    "unet": unet,
    "vit": vit,
    "decoder": decoder,
    "seq2seq": seq2seq,
}
