"""Models written in ONNX's text syntax, and comparing them with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import gradwell as gw
from gradwell.deploy.freezing import freeze
from gradwell.graph.graph import Graph


def proto(text, opset=17, **initializers):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]> g {text}')
    for name, each in initializers.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(each), name))
    return model


def saved(model, folder):
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def assert_matches_runtime(path, *calls, atol=1e-5):
    """Each call is a list of arrays. It gives the loaded model."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    model, session = gw.deploy.load(path), onnxruntime.InferenceSession(path, options)
    for arrays in calls:
        feed = {spec.name: np.asarray(each) for spec, each in zip(model.inputs, arrays, strict=True)}
        results = model(**feed)
        for found, wanted in zip(
            results if model.returns_tuple else [results], session.run(None, feed), strict=True
        ):
            np.testing.assert_allclose(found.numpy(), wanted, rtol=1e-4, atol=atol, strict=True)
    return model


def kernels(model):
    """Those of its one graph for all sizes."""
    return Graph.of("model", freeze(model, model.inputs).body, {}).kernels()


def conditions(model):
    """What its graph assumes of the named sizes."""
    return [repr(number) for number, _ in freeze(model, model.inputs).assumptions.conditions.values()]
