"""An ONNX graph of one input, in a form that is easy to edit."""

import itertools
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper

from edged.errors import ModelError
from edged.models.network import open_session, session_options

MAX_BYTES = 2_000_000_000  # Protobuf's limit, less room for the frame.
MICROSOFT = "com.microsoft"  # The domain of ONNX Runtime's own operators.
TO_NCHW, TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]


@dataclass
class Graph:
    input: ValueInfoProto
    outputs: list[str]
    nodes: list[NodeProto]  # In an order that can run.
    constants: dict[str, NDArray[Any]]
    opsets: dict[str, int]
    _taken: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, model: ModelProto) -> Self:
        """A copy without metadata, where torch records the paths of source files."""
        graph = model.graph
        constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        nodes = [NodeProto.FromString(node.SerializeToString()) for node in graph.node]
        for node in walk(nodes):
            for name in ("name", "doc_string", "metadata_props"):
                node.ClearField(name)
        (source,) = (ValueInfoProto(name=v.name, type=v.type) for v in graph.input if v.name not in constants)
        opsets = {MICROSOFT: 1} | {opset.domain: opset.version for opset in model.opset_import}
        taken = {source.name, *constants, *(name for node in walk(nodes) for name in node.output)}
        return cls(source, [value.name for value in graph.output], nodes, constants, opsets, taken)

    def fresh(self) -> str:
        name = next(name for n in itertools.count(len(self._taken)) if (name := f"t{n}") not in self._taken)
        self._taken.add(name)
        return name

    def add(self, op: str, *inputs: str | NDArray[Any] | np.generic, output: str = "", **attributes: Any) -> str:
        """Append an operator, whose inputs are names or constants, and name its output."""
        names = [value if isinstance(value, str) else self.fresh() for value in inputs]
        self.constants |= {n: np.asarray(v) for n, v in zip(names, inputs, strict=True) if not isinstance(v, str)}
        self.nodes.append(helper.make_node(op, names, [output or self.fresh()], **attributes))
        return str(self.nodes[-1].output[0])

    def release(self, name: str) -> None:
        """Rename the tensor called `name`, if there is one."""
        new = self.fresh()
        for names in (self.outputs, *(side for node in walk(self.nodes) for side in (node.input, node.output))):
            names[:] = [new if old == name else old for old in names]
        if name in self.constants:
            self.constants[new] = self.constants.pop(name)
        if self.input.name == name:
            self.input.name = new

    def readers(self) -> Mapping[str, list[NodeProto]]:
        readers = defaultdict(list)
        for node in self.nodes:
            for name in reads(node):
                readers[name].append(node)
        return readers

    def model(self, outputs: Sequence[ValueInfoProto] = ()) -> ModelProto:
        """What the outputs need and no more. Equal graphs give equal bytes."""
        outputs = outputs or [ValueInfoProto(name=name) for name in self.outputs]
        needed, nodes = {value.name for value in outputs}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(reads(node))
                nodes.append(node)
        constants = {name: self.constants[name] for name in sorted(needed & self.constants.keys())}
        if (size := sum(array.nbytes for array in constants.values())) > MAX_BYTES:
            raise ModelError(f"the weights take {size:,} bytes, over the limit of {MAX_BYTES:,} for one stage")
        domains = {"", *(node.domain for node in walk(nodes))}
        opsets = [helper.make_opsetid(*item) for item in sorted(self.opsets.items()) if item[0] in domains]
        graph = helper.make_graph(nodes[::-1], "edged", [self.input], outputs)
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
        return model


def walk(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """These nodes, and those in their branches and loops."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from walk(attribute.g.node)


def reads(node: NodeProto) -> list[str]:
    return [name for inner in walk([node]) for name in inner.input if name]


def attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def session_of(model: ModelProto, options: ort.SessionOptions | None = None) -> ort.InferenceSession:
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        return open_session(path, options or session_options())


def simplified(model: ModelProto) -> ModelProto:
    """With constants, batch normalisation and scales folded. This level of optimisation suits every machine."""
    options = session_options()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.disable_prepacking", "1")
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "simplified.onnx"))
        session_of(model, options)
        return onnx.load(options.optimized_model_filepath)
