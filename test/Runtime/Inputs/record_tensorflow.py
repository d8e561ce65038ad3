"""Records the peaks of TensorFlow's CPU allocator: record_tensorflow.py OUT.json.gz

Each model gets a process of its own, which predicts twice and then trains twice.
"""

import gzip
import json
import multiprocessing
import os
import sys

os.environ.update(
    KERAS_BACKEND="tensorflow", TF_CPU_ALLOCATOR_USE_BFC="true", TF_ENABLE_ONEDNN_OPTS="0"
)

import keras
import numpy as np
import tensorflow as tf
from keras import layers


def perceptron():
    x = inputs = keras.Input((784,))
    for _ in range(3):
        x = layers.Dropout(0.2)(layers.Dense(1024, "relu")(x))
    return 2048, inputs, layers.Dense(10, "softmax")(x)


def convnet():
    x = inputs = keras.Input((64, 64, 3))
    for filters in (32, 64, 128):
        x = layers.MaxPooling2D()(layers.Conv2D(filters, 3, activation="relu")(x))
    return 64, inputs, layers.Dense(10, "softmax")(layers.Dense(128, "relu")(layers.Flatten()(x)))


def inverted_residuals():
    inputs = keras.Input((48, 48, 3))
    x = layers.Conv2D(24, 3)(inputs)
    for _ in range(2):
        y = layers.Activation("swish")(layers.BatchNormalization()(layers.Conv2D(96, 1)(x)))
        y = layers.BatchNormalization()(layers.DepthwiseConv2D(3, padding="same")(y))
        x = x + layers.Conv2D(24, 1)(layers.Activation("swish")(y))
    return 32, inputs, layers.Dense(10, "softmax")(layers.GlobalAveragePooling2D()(x))


def unet():
    x = inputs = keras.Input((96, 96, 3))
    skips = []
    for filters in (16, 32):
        skips.append(layers.Conv2D(filters, 3, padding="same", activation="relu")(x))
        x = layers.MaxPooling2D()(skips[-1])
    for filters in (32, 16):
        x = layers.Conv2DTranspose(filters, 2, strides=2)(x)
        x = layers.Concatenate()([x, skips.pop()])
        x = layers.Conv2D(filters, 3, padding="same", activation="relu")(x)
    return 24, inputs, layers.Dense(10, "softmax")(layers.GlobalAveragePooling2D()(x))


def transformer():
    inputs = keras.Input((120,), dtype="int32")
    x = layers.Embedding(8000, 96)(inputs)
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 24, dropout=0.1)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(96)(layers.Dense(384, "gelu")(x)))
    return 48, inputs, layers.Dense(10, "softmax")(layers.GlobalAveragePooling1D()(x))


def lstm():
    inputs = keras.Input((60, 40))
    x = layers.LSTM(64)(layers.LSTM(96, return_sequences=True)(inputs))
    return 200, inputs, layers.Dense(10, "softmax")(x)


def measure(build):
    batch, inputs, outputs = build()
    model = keras.Model(inputs, outputs)
    case = {"name": build.__name__, "batch": batch, "model": json.loads(model.to_json())}
    model.compile("adam", "sparse_categorical_crossentropy", jit_compile=False)
    x, y = np.zeros((batch, *inputs.shape[1:]), inputs.dtype), np.zeros(batch, "int32")
    runs = {"infer": lambda: model.predict_on_batch(x), "train": lambda: model.train_on_batch(x, y)}
    for mode, run in runs.items():
        run()
        tf.config.experimental.reset_memory_stats("CPU:0")
        run()
        case[mode] = tf.config.experimental.get_memory_info("CPU:0")["peak"]
    return case


if __name__ == "__main__":
    models = [perceptron, convnet, inverted_residuals, unet, transformer, lstm]
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        cases = pool.map(measure, models, chunksize=1)
    with gzip.GzipFile(sys.argv[1], "wb", mtime=0) as file:
        file.write(json.dumps(cases).encode())
