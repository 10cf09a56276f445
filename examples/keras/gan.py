"""A generative adversarial network, with a train_step of its own and two optimizers."""

import kerf.keras  # isort: split

from typing import Any

import keras
import toy_data
from keras import layers, ops

BATCH_SIZE, EPOCHS = 64, 2
SIZE, LATENT = 28, 32


def cost(logits: Any, is_real: float) -> Any:
    return ops.mean(ops.binary_crossentropy(ops.full_like(logits, is_real), logits, True))


class GAN(keras.Model):
    def __init__(self, generator: keras.Model, critic: keras.Model) -> None:
        super().__init__()
        self.generator, self.critic = generator, critic
        self.critic_optimizer = keras.optimizers.Adam(2e-4, beta_1=0.5)
        self.critic_optimizer.build(critic.trainable_variables)
        self.trackers = [keras.metrics.Mean(name=name) for name in ("critic", "generator")]
        self.seeds = keras.random.SeedGenerator(1337)
        self.built = True

    @property
    def metrics(self) -> list[keras.Metric]:
        return self.trackers

    def call(self, codes: Any) -> Any:
        return self.generator(codes)

    def train_step(self, images: Any) -> dict[str, Any]:
        codes = keras.random.normal((ops.shape(images)[0], LATENT), seed=self.seeds)
        fakes = self.generator(codes)

        def critic_loss(weights: list[Any]) -> Any:
            logits, _ = self.critic.stateless_call(weights, [], ops.concatenate([images, fakes]))
            for_real, for_fake = ops.split(logits, 2)
            return cost(for_real, 1) + cost(for_fake, 0)

        def generator_loss(weights: list[Any]) -> Any:
            return cost(self.critic(self.generator.stateless_call(weights, [], codes)[0]), 1)

        # The compiler sees that a loss and its gradient share their forward pass.
        for loss, network, optimizer, tracker in [
            (critic_loss, self.critic, self.critic_optimizer, self.trackers[0]),
            (generator_loss, self.generator, self.optimizer, self.trackers[1]),
        ]:
            weights = network.trainable_variables
            tracker.update_state(loss(weights))
            optimizer.apply(ops.grad(loss)(weights), weights)
        return {tracker.name: tracker.result() for tracker in self.trackers}


def build() -> keras.Model:
    generator = keras.Sequential(
        [
            keras.Input((LATENT,)),
            layers.Dense(7 * 7 * 64, activation="leaky_relu"),
            layers.Reshape((7, 7, 64)),
            layers.Conv2DTranspose(64, 4, 2, "same", activation="leaky_relu"),
            layers.Conv2DTranspose(32, 4, 2, "same", activation="leaky_relu"),
            layers.Conv2D(1, 5, padding="same", activation="sigmoid"),
        ]
    )
    critic = keras.Sequential(
        [
            keras.Input((SIZE, SIZE, 1)),
            layers.Conv2D(32, 3, 2, "same", activation="leaky_relu"),
            layers.Conv2D(64, 3, 2, "same", activation="leaky_relu"),
            layers.Flatten(),
            layers.Dense(1),
        ]
    )
    model = GAN(generator, critic)
    model.compile(keras.optimizers.Adam(2e-4, beta_1=0.5))
    model.optimizer.build(generator.trainable_variables)
    return model


def data() -> tuple[Any, Any]:
    return toy_data.silhouettes(4096, SIZE)[0].astype("float32"), None


if __name__ == "__main__":
    model = build()
    model.fit(*data(), batch_size=BATCH_SIZE, epochs=EPOCHS)
    kerf.export(model.generator, "libgan.so")
