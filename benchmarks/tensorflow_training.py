"""The training step in TensorFlow: one `tf.function`, over its fused operations where it has them."""

from dataclasses import replace
from functools import cache, partial

import keras
import numpy as np
import tensorflow as tf
from functional_models import (
    ADAM_BETAS,
    ADAM_EPSILON,
    MODELS,
    NORM_EPSILON,
    NORM_MOMENTUM,
    Builder,
    Operations,
    State,
)
from tensorflow import Tensor
from workloads import LEARNING_RATE, Training


def _batch_norm(
    x: Tensor, scale: Tensor, shift: Tensor, mean: Tensor, variance: Tensor
) -> tuple[Tensor, ...]:
    return tf.compat.v1.nn.fused_batch_norm(
        x, scale, shift, mean, variance, NORM_EPSILON, exponential_avg_factor=NORM_MOMENTUM
    )


def _layer_norm(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    mean, variance = tf.nn.moments(x, [1], keepdims=True)
    return tf.nn.bias_add((x - mean) * tf.math.rsqrt(variance + NORM_EPSILON) * scale, shift)


def _attend(x: Tensor) -> Tensor:
    query, key, value = tf.unstack(tf.transpose(x, (2, 0, 3, 1, 4)))
    length, depth = query.shape[2:]
    future = np.triu(np.full((length, length), -1e9, np.float32), 1)
    scores = tf.matmul(query * depth**-0.5, key, transpose_b=True) + future
    return tf.transpose(tf.nn.softmax(scores) @ value, (0, 2, 1, 3))


def _block_lstm(x: Tensor, input_weights: Tensor, hidden_weights: Tensor, bias: Tensor) -> Tensor:
    """The whole sequence as one operation, which XLA can't compile. Its candidate gate comes second.

    `BlockLSTMV2` has PyTorch's order of gates, but a step with it doesn't give PyTorch's next loss.
    """
    zeros, no_peephole = tf.zeros(x.shape[1:]), tf.zeros(x.shape[2])
    return tf.raw_ops.BlockLSTM(
        seq_len_max=tf.constant(x.shape[0], tf.int64), x=x, cs_prev=zeros, h_prev=zeros,
        w=tf.concat([input_weights, hidden_weights], 0), b=bias,
        wci=no_peephole, wcf=no_peephole, wco=no_peephole, forget_bias=0, cell_clip=-1,
    ).h  # fmt: skip


@cache  # a `tf.function` can make variables only in its first trace
def _keras_layer(width: int) -> keras.layers.LSTM:
    with tf.init_scope():
        layer = keras.layers.LSTM(width, return_sequences=True)
        layer.build((None, None, width))
    return layer


def _keras_lstm(x: Tensor, *weights: Tensor) -> Tensor:
    layer, x = _keras_layer(x.shape[2]), tf.transpose(x, (1, 0, 2))  # Keras takes the batch first
    y, _ = layer.stateless_call(weights, layer.non_trainable_variables, x)
    return tf.transpose(y, (1, 0, 2))


def _scanned_lstm(x: Tensor, input_weights: Tensor, hidden_weights: Tensor, bias: Tensor) -> Tensor:
    hidden_weights = tf.convert_to_tensor(hidden_weights)  # read once, outside the loop

    def advance(carried: tuple[Tensor, Tensor], projected: Tensor) -> tuple[Tensor, Tensor]:
        hidden, cell = carried
        admit, forget, candidate, emit = tf.split(projected + hidden @ hidden_weights, 4, axis=1)
        cell = tf.sigmoid(forget) * cell + tf.sigmoid(admit) * tf.tanh(candidate)
        return tf.sigmoid(emit) * tf.tanh(cell), cell

    zeros = tf.zeros(x.shape[1:])
    return tf.scan(advance, tf.nn.bias_add(x @ input_weights, bias), (zeros, zeros))[0]


OPERATIONS = Operations(
    relu=tf.nn.relu,
    tanh=tf.tanh,
    gelu=tf.nn.gelu,
    reshape=tf.reshape,
    transpose=tf.transpose,
    mean=tf.reduce_mean,
    add_bias=tf.nn.bias_add,
    embed=tf.gather,
    convolve=tf.nn.conv2d,
    max_pool=partial(tf.nn.max_pool2d, ksize=2, strides=2, padding="VALID"),
    batch_norm=_batch_norm,
    layer_norm=_layer_norm,
    attend=_attend,
    lstm=_block_lstm,
)


def training(name: str, ragged: bool, jit_compile: bool = False, keras_lstm: bool = False) -> Training:
    lstm = _keras_lstm if keras_lstm else _scanned_lstm if jit_compile else _block_lstm
    builder = Builder(replace(OPERATIONS, lstm=lstm))
    model, inputs, labels = MODELS[name](builder, ragged)
    weights = [tf.Variable(each) for each in builder.weights]
    means, squares = ([tf.Variable(tf.zeros_like(each)) for each in weights] for _ in range(2))
    statistics = [tf.Variable(each, trainable=False) for each in builder.statistics]
    count, (first, second) = tf.Variable(0.0, trainable=False), ADAM_BETAS

    @tf.function(jit_compile=jit_compile, autograph=False)
    def step(inputs: Tensor, labels: Tensor) -> Tensor:
        state = State(weights, list(statistics))
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(
                tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(state, inputs))
            )
        gradients, steps = tape.gradient(loss, weights), count.assign_add(1)
        first_power, second_power = first**steps, second**steps
        for weight, mean, square, gradient in zip(weights, means, squares, gradients):
            tf.raw_ops.ResourceApplyAdam(
                var=weight.handle, m=mean.handle, v=square.handle, grad=tf.convert_to_tensor(gradient),
                lr=LEARNING_RATE, beta1=first, beta2=second, epsilon=ADAM_EPSILON,
                beta1_power=first_power, beta2_power=second_power,
            )  # fmt: skip
        for variable, value in zip(statistics, state.statistics):
            variable.assign(value)
        return loss

    return Training(step, (tf.constant(inputs), tf.constant(labels)), builder.parameter_count)
