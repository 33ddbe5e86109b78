"""`add_graph`."""

import pytest

import gradwell as gw
from gradwell import nn
from tests.summary.logs import events_in


def nodes_of(folder, model, *inputs, method="add_graph"):
    from tensorboard.compat.proto.graph_pb2 import GraphDef

    with gw.summary.SummaryWriter(folder) as writer:
        getattr(writer, method)(model, *inputs)
    nodes = GraphDef.FromString(events_in(folder)[-1].graph_def).node
    by_name = {node.name: node for node in nodes}
    assert len(by_name) == len(nodes)
    assert all(source.partition(":")[0] in by_name for node in nodes for source in node.input)
    return by_name


def shape_of(node):
    return [dim.size for dim in node.attr["_output_shapes"].list.shape[0].dim]


def ancestors(nodes, name):
    sources = {each.partition(":")[0] for each in nodes[name].input}
    return sources.union(*[ancestors(nodes, each) for each in sources])


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([nn.Sequential(nn.Linear(4, 4), nn.Dropout())])
        self.heads = nn.ModuleDict({"a/b:1": nn.Linear(4, 2)})
        self.act = nn.ReLU()

    def forward(self, x, extra):
        x = self.act(self.blocks[0](x) + extra["shift"])
        return {"scores": self.act(self.heads["a/b:1"](x))}


@pytest.mark.parametrize("wrap", [lambda model: model, gw.compile], ids=["eager", "compiled"])
def test_operations_are_nested_by_module_with_their_shapes(wrap, tmp_path):
    model, inputs = Net(), (gw.ones(3, 4), {"shift": gw.ones(4)})
    model.act.eval()
    state = gw.get_rng_state()
    nodes = nodes_of(tmp_path, wrap(model), inputs)
    first, head = "Net/Sequential[blocks.0]/Linear[0]", "Net/Linear[heads.a%2fb%3a1]"
    assert shape_of(nodes[f"{first}/matmul"]) == [3, 4] and shape_of(nodes["output/output"]) == [3, 2]
    assert nodes[f"{head}/weight"].op == "Parameter" and shape_of(nodes[f"{head}/weight"]) == [2, 4]
    assert list(nodes["Net/add"].input) == [f"{first}/matmul", "input/extra"]
    assert list(nodes["output/output"].input) == ["Net/ReLU[act]_2/relu"]
    assert ancestors(nodes, "output/output") == set(nodes) - {"output/output"}
    assert model.training and not model.act.training and gw.equal(state, gw.get_rng_state())


def test_writes_through_views_lead_to_the_result(tmp_path):
    def fill(a, b):
        whole = gw.zeros(2, 4)
        whole[0], whole[1] = a, b
        return whole.relu()

    nodes = nodes_of(tmp_path, fill, [gw.ones(4), gw.ones(4)])
    assert {"input/a", "input/b", "full"} <= ancestors(nodes, "output/output")


def test_an_onnx_file_keeps_its_operations_and_their_nesting(tmp_path):
    import onnx.parser

    text = """<ir_version: 9, opset_import: ["": 18]>
        net (float[2] x) => (float[2] y) { "/block/h" = Relu(x)  y = Add("/block/h", x) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "net.onnx")
    nodes = nodes_of(tmp_path, tmp_path / "net.onnx", method="add_onnx_graph")
    assert {name: node.op for name, node in nodes.items()} == {"x": "Input", "block/h": "Relu", "y": "Add"}
    assert ancestors(nodes, "y") == {"x", "block/h"}
