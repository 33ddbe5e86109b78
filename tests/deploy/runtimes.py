"""Runs exported files in ONNX Runtime and in the LiteRT interpreter themselves."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

_LITERT_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


def onnx_runner(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options)
    return lambda *arrays: session.run(None, {each.name: x for each, x in zip(session.get_inputs(), arrays)})


def litert_runner(path):
    interpreter = Interpreter(model_content=path.read_bytes())

    def run(*arrays):
        places = [each["index"] for each in interpreter.get_input_details()]
        for place, array in zip(places, arrays, strict=True):
            interpreter.resize_tensor_input(place, array.shape, strict=True)
        interpreter.allocate_tensors()
        for place, array in zip(places, arrays):
            if array.size:
                interpreter.set_tensor(place, array)
        interpreter.invoke()
        return [
            np.asarray(interpreter.get_tensor(each["index"]))
            if each["shape"].all()
            else np.empty(each["shape"], each["dtype"])
            for each in interpreter.get_output_details()
        ]

    run.interpreter = interpreter
    return run


def runner(path):
    """A function from arrays to a list of arrays."""
    return (onnx_runner if path.suffix == ".onnx" else litert_runner)(path)


def operators(path):
    """How often the file has each operator."""
    if path.suffix == ".onnx":
        return Counter(node.op_type for node in onnx.load(path, load_external_data=False).graph.node)
    model = schema.Model.GetRootAs(path.read_bytes())
    graph = model.Subgraphs(0)
    codes = [model.OperatorCodes(graph.Operators(at).OpcodeIndex()) for at in range(graph.OperatorsLength())]
    return Counter(_LITERT_NAMES[code.BuiltinCode()] for code in codes)


def undelegated(run):
    """The operators of a LiteRT model, which has run, that XNNPACK left to the interpreter."""
    nodes = run.interpreter._get_ops_details()
    makers = {place: node for node in nodes for place in node["outputs"]}  # a delegate comes last, and wins
    pending, reached = [each["index"] for each in run.interpreter.get_output_details()], {}
    while pending:
        if (node := makers.get(pending.pop())) and node["index"] not in reached:
            reached[node["index"]] = node["op_name"]
            pending += list(node["inputs"])
    return Counter(name for name in reached.values() if name != "DELEGATE")
