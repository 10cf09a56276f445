"""Training: optimizers, losses, metrics, weighting, and a gradient check per layer family."""

from collections.abc import Callable
from typing import Any

import conv
import core
import numpy as np
import sequence
from framework import LEGACY, L, keras, tree
from recipe import Draw, Recipe, Sampler, Shape, Tensor, Training, chain, fan, frozen, normal

import graph

schedules = keras.optimizers.schedules
regularizers, constraints, metrics = keras.regularizers, keras.constraints, keras.metrics


# Targets, given the shape of the output that they are compared with.


def labels(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    return rng.integers(0, shape[-1], shape[:-1], np.int32)


def labels_with_void(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    return rng.integers(-1, shape[-1], shape[:-1], np.int32)


def one_hot(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    return np.eye(shape[-1], dtype=np.float32)[labels(rng, shape)]


def bits(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    return rng.integers(0, 2, shape).astype(np.float32)


def positive(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    return rng.uniform(0.5, 3, shape).astype(np.float32)


def distribution(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    return rng.dirichlet(np.ones(shape[-1]), shape[:-1]).astype(np.float32)


def sgd(d: Draw, rate: float = 0.1, **options: Any) -> Any:
    return keras.optimizers.SGD(rate * d.boost, **options)


def mlp(d: Draw, head: str | None = None, x: Tensor = None, **options: Any) -> Tensor:
    """Two layers; `options` go to the first."""
    hidden = L.Dense(d.f, "tanh", **options)(d.vector() if x is None else x)
    return L.Dense(d.classes, head)(hidden)


def optimizer(kind: str, rate: float, resume: bool = False, **options: Any) -> Recipe:
    return lambda d: Training(
        mlp(d), getattr(keras.optimizers, kind)(rate * d.boost, **options), resume=resume
    )


def schedule(kind: str, *args: Any, resume: bool = False, **options: Any) -> Recipe:
    return lambda d: Training(
        mlp(d), keras.optimizers.SGD(getattr(schedules, kind)(*args, **options)), resume=resume
    )


def loss(kind: str, head: str | None, target: Sampler, rate: float = 0.2, **options: Any) -> Recipe:
    return lambda d: Training(
        mlp(d, head), sgd(d, rate), getattr(keras.losses, kind)(**options), [target]
    )


def measured(name: str, head: str | None, target: Sampler, make: Callable[[], list[Any]]) -> Recipe:
    return lambda d: Training(mlp(d, head), sgd(d, 0.5), name, [target], {"metrics": make()})


def first_layer(**options: Any) -> Recipe:
    return lambda d: Training(mlp(d, **options), sgd(d))


def gradient(recipe: Recipe, rate: float = 0.2) -> Recipe:
    """Trains an inference case behind a Dense, which needs the gradient of the inputs too."""

    def build(d: Draw) -> Training:
        d.stem = True
        outputs = recipe(d)
        return Training(outputs, sgd(d, rate), tree.map_structure(lambda _: "mse", outputs))

    return build


def two_heads(d: Draw, **options: Any) -> Training:
    heads = L.Dense(d.classes, "softmax", name="kind"), L.Dense(2, name="amount")
    outputs = fan(L.Dense(d.f, "tanh")(d.vector()), *heads)
    losses = ["sparse_categorical_crossentropy", "mse"]
    return Training(outputs, sgd(d), losses, [labels, normal], **options)


def dict_losses(d: Draw) -> Training:
    hidden = L.Dense(d.f, "tanh")(d.vector())
    outputs = {name: L.Dense(d.c, name=name)(hidden) for name in ("first", "second")}
    options = {"loss_weights": {"second": 2.0, "first": 0.5}, "metrics": {"second": ["mae"]}}
    return Training(outputs, sgd(d), {"second": "mse", "first": "huber"}, options=options)


def tagger(d: Draw, x: Tensor, **options: Any) -> Training:
    """Labels each step of a sequence."""
    y = chain(x, L.GRU(d.f, return_sequences=True), L.Dense(d.classes, "softmax"))
    return Training(y, sgd(d, 0.3), "sparse_categorical_crossentropy", [labels], **options)


def batch_norm(d: Draw, make: Callable[[Any], Any] = lambda layer: layer) -> Training:
    norm = make(L.BatchNormalization(momentum=0.7))
    y = chain(d.image(), L.Conv2D(d.f, d.k), norm, L.ELU(), L.GlobalAveragePooling2D(), L.Dense(2))
    return Training(y, sgd(d))


def frozen_model(d: Draw) -> Training:
    return Training(
        chain(d.vector(), L.Dense(d.f), frozen(graph.block(d)), L.Dense(2)), sgd(d, 0.03)
    )


def training_flag_overridden(d: Draw) -> Training:
    """In Keras 3 the mode of fit() wins over a flag stored on the node."""
    y = L.BatchNormalization(momentum=0.5)(L.Dense(d.f)(d.vector()), training=False)
    return Training(y, sgd(d))


def activity(d: Draw) -> Training:
    y = chain(d.vector(), L.Dense(d.f), L.ActivityRegularization(l1=0.02, l2=0.03), L.Dense(2))
    return Training(y, sgd(d))


# Keras 2 saves a plain "accuracy" as the one-hot kind until the model has seen labels.
SPARSE_ACCURACY = "sparse_categorical_accuracy" if LEGACY else "accuracy"

OPTIMIZERS = {
    "sgd": optimizer("SGD", 0.1),
    "sgd_momentum": optimizer("SGD", 0.05, momentum=0.9),
    "sgd_nesterov": optimizer("SGD", 0.05, momentum=0.8, nesterov=True),
    "sgd_weight_decay": optimizer("SGD", 0.1, weight_decay=0.2),
    "adam": optimizer("Adam", 0.02),
    "adam_options": optimizer("Adam", 0.03, beta_1=0.7, beta_2=0.9, epsilon=0.01),
    # A low beta_2 lets the second moment fall; otherwise AMSGrad would be Adam.
    "adam_amsgrad": optimizer("Adam", 0.03, beta_2=0.5, amsgrad=True),
    "adamw": optimizer("AdamW", 0.02, weight_decay=0.3),
    "rmsprop": optimizer("RMSprop", 0.01),
    "rmsprop_centered": optimizer("RMSprop", 0.01, momentum=0.5, epsilon=1e-4, centered=True),
    "adagrad": optimizer("Adagrad", 0.1),
    "adadelta": optimizer("Adadelta", 1.0, rho=0.8, epsilon=1e-4),
    "adamax": optimizer("Adamax", 0.03),
    "nadam": optimizer("Nadam", 0.02),
    "lion": optimizer("Lion", 0.01),
    "lamb": optimizer("Lamb", 0.03),
    "ftrl": optimizer(
        "Ftrl",
        0.5,
        l1_regularization_strength=0.01,
        l2_regularization_strength=0.02,
        l2_shrinkage_regularization_strength=0.01,
        beta=0.1,
    ),
    "adafactor": optimizer("Adafactor", 0.03),
    "clipnorm": optimizer("SGD", 0.2, clipnorm=0.3),
    "clipvalue": optimizer("SGD", 0.2, clipvalue=0.08),
    "global_clipnorm": optimizer("SGD", 0.2, global_clipnorm=0.5),
    "schedule_exponential": schedule("ExponentialDecay", 0.2, 2, 0.6, staircase=True),
    "schedule_cosine": schedule("CosineDecay", 0.02, 4, 0.1, warmup_target=0.2, warmup_steps=3),
    "schedule_cosine_restarts": schedule("CosineDecayRestarts", 0.2, 2.5, m_mul=0.7, alpha=0.1),
    "schedule_piecewise": schedule("PiecewiseConstantDecay", [2, 5], [0.2, 0.02, 0.1]),
    "schedule_polynomial": schedule("PolynomialDecay", 0.2, 6, 0.02, power=2.0),
    "schedule_inverse_time": schedule("InverseTimeDecay", 0.2, 2, 0.5),
    "resume_adam": optimizer("Adam", 0.02, resume=True),
    "resume_momentum": optimizer("SGD", 0.03, resume=True, momentum=0.9),
    "resume_schedule": schedule("ExponentialDecay", 0.1, 6, 0.5, resume=True),
}

LOSSES = {
    "mae": loss("MeanAbsoluteError", None, normal),
    "mape": loss("MeanAbsolutePercentageError", None, positive, 0.003),
    "msle": loss("MeanSquaredLogarithmicError", "softplus", positive, 0.5),
    "mse_sum": loss("MeanSquaredError", None, normal, 0.03, reduction="sum"),
    "huber": loss("Huber", None, normal, delta=0.6),
    "log_cosh": loss("LogCosh", None, normal),
    "cosine": loss("CosineSimilarity", None, normal),
    "poisson": loss("Poisson", "softplus", positive),
    "kl_divergence": loss("KLDivergence", "softmax", distribution),
    "hinge": loss("Hinge", None, bits),
    "squared_hinge": loss("SquaredHinge", None, bits),
    "categorical_hinge": loss("CategoricalHinge", None, one_hot),
    "binary": loss("BinaryCrossentropy", "sigmoid", bits),
    "binary_logits": loss("BinaryCrossentropy", None, bits, from_logits=True, label_smoothing=0.2),
    "binary_focal": loss("BinaryFocalCrossentropy", "sigmoid", bits, apply_class_balancing=True),
    "categorical_smoothing": loss(
        "CategoricalCrossentropy", "softmax", one_hot, label_smoothing=0.2
    ),
    "categorical_logits": loss("CategoricalCrossentropy", None, one_hot, from_logits=True),
    "categorical_focal": loss("CategoricalFocalCrossentropy", "softmax", one_hot),
    "sparse_logits": loss("SparseCategoricalCrossentropy", None, labels, from_logits=True),
    "sparse_ignore_class": lambda d: Training(
        mlp(d, "softmax", d.series()),
        sgd(d, 0.3),
        keras.losses.SparseCategoricalCrossentropy(ignore_class=-1),
        [labels_with_void],
    ),
}

METRICS = {
    "binary": measured(
        "binary_crossentropy",
        "sigmoid",
        bits,
        lambda: ["binary_accuracy", metrics.Precision(), metrics.Recall(thresholds=0.4)],
    ),
    "auc": measured(
        "binary_crossentropy",
        "sigmoid",
        bits,
        lambda: [metrics.AUC(), metrics.AUC(50, "PR", name="pr_auc")],
    ),
    "accuracy_one_unit": lambda d: Training(
        L.Dense(1, "sigmoid")(mlp(d)),
        sgd(d),
        "binary_crossentropy",
        [bits],
        {"metrics": ["accuracy"]},
    ),
    "categorical": measured(
        "categorical_crossentropy",
        "softmax",
        one_hot,
        lambda: ["accuracy", metrics.TopKCategoricalAccuracy(2)],
    ),
    "sparse": measured(
        "sparse_categorical_crossentropy",
        "softmax",
        labels,
        lambda: [SPARSE_ACCURACY, metrics.SparseTopKCategoricalAccuracy(3)],
    ),
    "regression": measured(
        "huber", None, normal, lambda: ["mae", "mse", metrics.RootMeanSquaredError()]
    ),
}


FEATURES: dict[str, Recipe] = {
    "loss_weights": lambda d: two_heads(
        d, options={"loss_weights": [1.5, 0.4], "metrics": [[SPARSE_ACCURACY], ["mae"]]}
    ),
    "loss_weights_dict": dict_losses,
    "sample_weights": lambda d: Training(
        mlp(d), sgd(d), options={"metrics": ["mae"], "weighted_metrics": ["mse"]}, weight_rank=1
    ),
    "sample_weights_two_outputs": lambda d: two_heads(d, weight_rank=1),
    "sample_weights_temporal": lambda d: tagger(d, d.series(), weight_rank=2),
    # No metrics here: JAX loses the mask on the way to them, unlike the other backends.
    "masked_loss": lambda d: tagger(d, d.embedded()),
    "masked_loss_weighted": lambda d: tagger(d, d.masked(), weight_rank=2),
    "regularizer_kernel": first_layer(kernel_regularizer=regularizers.L1L2(0.02, 0.05)),
    "regularizer_bias": first_layer(bias_regularizer=regularizers.L2(0.3)),
    "regularizer_activity": first_layer(activity_regularizer=regularizers.L2(0.05)),
    "regularizer_activity_layer": activity,
    "constraint_max_norm": first_layer(
        kernel_constraint=constraints.MaxNorm(0.8), bias_constraint=constraints.NonNeg()
    ),
    "constraint_unit_norm": first_layer(kernel_constraint=constraints.UnitNorm(axis=1)),
    "constraint_min_max_norm": first_layer(kernel_constraint=constraints.MinMaxNorm(0.5, 0.9, 0.5)),
    "frozen_layer": first_layer(trainable=False),
    "frozen_model": frozen_model,
    "frozen_batch_norm": lambda d: batch_norm(d, frozen),
    "batch_norm_statistics": batch_norm,
    "training_flag_overridden": training_flag_overridden,
    "embedding_adam": lambda d: Training(
        chain(d.tokens(), L.Embedding(3 * d.vocab, d.f), L.Flatten(), L.Dense(2)),
        keras.optimizers.Adam(0.01 * d.boost),
    ),
}

GRADIENTS = {
    core: """activation_common activation_softmax activation_gated activation_elu prelu
        einsum_dense_heads embedding merge_multiply merge_extremes permute""",
    conv: """conv1d_causal conv2d_same_strided conv2d_groups conv2d_dilated conv3d
        conv2d_transpose_same depthwise2d separable2d max_pool2d average_pool2d_same global_pool2d
        upsampling_bilinear cropping layer_norm group_norm rms_norm unit_norm""",
    sequence: """simple_rnn lstm_initial_state gru gru_reset_before mask_zero_bidirectional
        time_distributed_conv conv_lstm2d mha_causal mask_zero_mha group_query_attention attention
        additive_attention""",
    graph: "siamese shared_depths nested_twice ops_slicing ops_reductions resnet unet decoder",
}

CASES: dict[str, Recipe] = {
    **OPTIMIZERS,
    **FEATURES,
    "gradient_dot": gradient(core.CASES["dot"], 0.005),
    **{f"loss_{name}": recipe for name, recipe in LOSSES.items()},
    **{f"metrics_{name}": recipe for name, recipe in METRICS.items()},
    **{
        f"gradient_{name}": gradient(group.CASES[name], 0.03 if group is graph else 0.1)
        for group, names in GRADIENTS.items()
        for name in names.split()
    },
}
