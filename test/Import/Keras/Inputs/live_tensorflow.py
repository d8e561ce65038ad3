"""Live models on the TensorFlow back end. Keras's own counts are the right ones."""

import os
import warnings

os.environ["KERAS_BACKEND"] = "tensorflow"

import keras
import tensorflow as tf
import willfit
from keras import layers

warnings.simplefilter("error", willfit.WillfitWarning)


class Attention(keras.Model):
    def __init__(self):
        super().__init__()
        self.qkv, self.head = layers.Dense(48), layers.Dense(3)

    def call(self, x):
        batch = tf.shape(x)[0]
        q, k, v = (
            tf.transpose(tf.reshape(each, (batch, -1, 2, 8)), [0, 2, 1, 3])
            for each in tf.split(self.qkv(x), 3, axis=-1)
        )
        scores = tf.matmul(q, k, transpose_b=True) / tf.math.sqrt(tf.cast(8, tf.float32))
        y = tf.einsum("bhqk,bhkd->bqhd", tf.nn.softmax(scores), v)
        y = tf.concat([tf.reshape(y, (batch, -1, 16)), tf.nn.relu(x)], -1)
        return self.head(tf.reduce_mean(y, axis=1))


class Supervised(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(4)

    def call(self, x):
        return self.dense(x)

    def train_step(self, data):
        x, y = data
        with tf.GradientTape() as tape:
            y_pred = self(x, training=True)
            loss = self.compute_loss(y=y, y_pred=y_pred)
        gradients = tape.gradient(loss, self.trainable_variables)
        self.optimizer.apply(gradients, self.trainable_variables)
        return self.compute_metrics(x, y, y_pred)


class Gan(keras.Model):
    def __init__(self, penalises=False):
        super().__init__()
        self.penalises = penalises
        self.generator = keras.Sequential([keras.Input((8,)), layers.Dense(32, "tanh")])
        self.critic = keras.Sequential([keras.Input((32,)), layers.Dense(1)])
        self.for_generator, self.for_critic = keras.optimizers.Adam(), keras.optimizers.SGD()
        self.measure = keras.losses.BinaryCrossentropy(from_logits=True)
        self.tracker = keras.metrics.Mean()

    def train_step(self, real):
        batch = tf.shape(real)[0]
        fake = self.generator(tf.random.normal((batch, 8)))
        labels = tf.concat([tf.ones((batch, 1)), tf.zeros((batch, 1))], 0)
        with tf.GradientTape() as tape:
            loss = self.measure(labels, self.critic(tf.concat([fake, real], 0)))
            if self.penalises:
                with tf.GradientTape() as inner:
                    inner.watch(real)
                    scores = self.critic(real)
                loss += tf.reduce_mean(tf.square(inner.gradient(scores, [real])[0]))
        weights = self.critic.trainable_weights
        self.for_critic.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        with tf.GradientTape() as tape:
            scores = self.critic(self.generator(tf.random.normal((batch, 8))))
            loss = self.measure(tf.ones((batch, 1)), scores)
        weights = self.generator.trainable_weights
        self.for_generator.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        self.tracker.update_state(loss)
        return {"loss": self.tracker.result()}


def show(name, model, inputs, **settings):
    result = willfit.analyze(model, inputs, batch=4, **settings)
    codes = [each.code for each in result.diagnostics]
    print(name, result.parameters, result.optimizer_bytes, codes)


show("attention", Attention(), "f32[-1, 10, 6]")
supervised = Supervised()
supervised.compile("adam", "mse")
show("supervised", supervised, ("f32[-1, 5]", "f32[-1, 4]"), mode="train")
show("gan", Gan(), "f32[-1, 32]")
show("penalty", Gan(penalises=True), "f32[-1, 32]")
