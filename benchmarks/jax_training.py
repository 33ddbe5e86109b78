"""The training step in JAX: one `jax.jit`, with the weights and all other state donated."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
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
from jax import Array, lax
from workloads import LEARNING_RATE, Training

# Each step is waited for, so handing it to another thread could only add to its time.
jax.config.update("jax_cpu_enable_async_dispatch", False)


def _convolve(x: Array, filters: Array, stride: int, padding: str) -> Array:
    return lax.conv_general_dilated(
        x, filters, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _max_pool(x: Array) -> Array:
    # A reduction keeps the gradient elementwise; that of `reduce_window` is a scatter.
    batch, half = x.shape[0], x.shape[1] // 2
    return x[:, : 2 * half, : 2 * half].reshape(batch, half, 2, half, 2, -1).max((2, 4))


def _moments(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """The mean and the variance, in one pass."""
    mean = x.mean(axes, keepdims=True)
    return mean, jnp.maximum((x * x).mean(axes, keepdims=True) - mean * mean, 0)


def _batch_norm(x: Array, scale: Array, shift: Array, *running: Array) -> tuple[Array, ...]:
    (mean, variance), count = _moments(x, (0, 1, 2)), math.prod(x.shape[:3])
    y = (x - mean) * (lax.rsqrt(variance + NORM_EPSILON) * scale) + shift
    latest = mean, variance * (count / (count - 1))
    return y, *(old + NORM_MOMENTUM * (new.ravel() - old) for old, new in zip(running, latest))


def _layer_norm(x: Array, scale: Array, shift: Array) -> Array:
    mean, variance = _moments(x, (1,))
    return (x - mean) * lax.rsqrt(variance + NORM_EPSILON) * scale + shift


def _attend(x: Array) -> Array:
    return jax.nn.dot_product_attention(*jnp.unstack(x, axis=2), is_causal=True)


def _lstm(x: Array, input_weights: Array, hidden_weights: Array, bias: Array) -> Array:
    def advance(carried: tuple[Array, Array], projected: Array) -> tuple[tuple[Array, Array], Array]:
        hidden, cell = carried
        admit, forget, candidate, emit = jnp.split(projected + hidden @ hidden_weights, 4, axis=1)
        cell = jax.nn.sigmoid(forget) * cell + jax.nn.sigmoid(admit) * jnp.tanh(candidate)
        hidden = jax.nn.sigmoid(emit) * jnp.tanh(cell)
        return (hidden, cell), hidden

    zeros = jnp.zeros_like(x[0])
    return lax.scan(advance, (zeros, zeros), x @ input_weights + bias)[1]


OPERATIONS = Operations(
    relu=jax.nn.relu,
    tanh=jnp.tanh,
    gelu=partial(jax.nn.gelu, approximate=False),
    reshape=jnp.reshape,
    transpose=jnp.transpose,
    mean=jnp.mean,
    add_bias=jnp.add,
    embed=lambda table, tokens: table[tokens],
    convolve=_convolve,
    max_pool=_max_pool,
    batch_norm=_batch_norm,
    layer_norm=_layer_norm,
    attend=_attend,
    lstm=_lstm,
)


def training(name: str, ragged: bool) -> Training:
    builder = Builder(OPERATIONS)
    model, *batch = MODELS[name](builder, ragged)

    def loss_of(
        weights: list[Array], statistics: list[Array], inputs: Array, labels: Array
    ) -> tuple[Array, list[Array]]:
        state = State(weights, list(statistics))
        scores = jax.nn.log_softmax(model(state, inputs))
        return -jnp.take_along_axis(scores, labels[:, None], 1).mean(), state.statistics

    @partial(jax.jit, donate_argnums=0)
    def advance(carried: tuple[Any, ...], inputs: Array, labels: Array) -> tuple[tuple[Any, ...], Array]:
        weights, means, squares, statistics, count = carried
        (loss, statistics), gradients = jax.value_and_grad(loss_of, has_aux=True)(
            weights, statistics, inputs, labels
        )
        (first, second), count = ADAM_BETAS, count + 1
        means = [first * mean + (1 - first) * each for mean, each in zip(means, gradients)]
        squares = [second * square + (1 - second) * each * each for square, each in zip(squares, gradients)]
        rate, correction = LEARNING_RATE / (1 - first**count), lax.rsqrt(1 - second**count)
        weights = [
            weight - rate * mean / (jnp.sqrt(square) * correction + ADAM_EPSILON)
            for weight, mean, square in zip(weights, means, squares)
        ]
        return (weights, means, squares, statistics, count), loss

    moments = ([np.zeros_like(each) for each in builder.weights] for _ in range(2))
    carried = jax.device_put((builder.weights, *moments, builder.statistics, np.float32(0)), may_alias=False)

    def step(inputs: Array, labels: Array) -> Array:
        nonlocal carried
        carried, loss = advance(carried, inputs, labels)
        return loss.block_until_ready()  # the results of one program are ready together

    return Training(step, jax.device_put(tuple(batch)), builder.parameter_count)
