"""The backend's interface: inputs, specialisation, errors and saving."""

import copy
import json
import pickle

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx import helper, numpy_helper

import weft
import weft.onnx

on_each_device = pytest.mark.parametrize("device", ["CPU", pytest.param("CUDA", marks=pytest.mark.gpu)])


def parse(text, **initializers):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21, "local" : 1]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in initializers.items())
    return model


W = np.arange(12, dtype=np.float32).reshape(6, 2) - 5
X = np.arange(24, dtype=np.float32).reshape(4, 2, 3)
CLASSIFIER = parse(
    """classifier (float[batch, 2, 3] x) => (float[batch, 2] y, float[batch, 2] product) {
        batch = Shape <end = 1> (x)
        rest = Constant <value_ints = [-1]> ()
        shape = Concat <axis = 0> (batch, rest)
        rows = Reshape (x, shape)
        product = MatMul (rows, w)
        y = Relu (product)
    }""",
    w=W,
)


def ops_of(graph):
    return [node["op"] for node in json.loads(graph.to_json())["nodes"] if "op" in node]


@on_each_device
def test_a_symbolic_batch_runs_at_each_size(device):
    model = weft.onnx.prepare(CLASSIFIER, device)
    for batch in (4, 1, 4):
        outputs = model.run({"x": X[:batch]})
        np.testing.assert_array_equal(outputs["product"], X[:batch].reshape(batch, 6) @ W, strict=True)
        np.testing.assert_array_equal(outputs[0], np.maximum(outputs[1], 0))
    assert model.graph([X]) is model.graph([X + 1])
    assert model.graph([X]) is not model.graph([X[:1]])


@on_each_device
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_or_a_pickle_runs_at_any_size(device, duplicate):
    model = weft.onnx.prepare(CLASSIFIER, device, progress=lambda *_: None)
    model.run([X])
    other = duplicate({"model": duplicate(model)})["model"]
    assert (other.input_names, other.output_names) == (["x"], ["y", "product"])
    for batch in (4, 2):
        np.testing.assert_array_equal(other.run([X[:batch]])["product"], X[:batch].reshape(batch, 6) @ W, strict=True)


def test_initialisers_are_constants_and_shape_arithmetic_is_folded():
    graph = weft.onnx.prepare(CLASSIFIER).graph([X])
    assert ops_of(graph) == ["reshape", "matmul", "relu"]
    assert list(graph.constants) == ["w"]


def test_only_an_input_that_decides_a_shape_is_specialised():
    model = weft.onnx.prepare(parse("g (float[4] x, int64[2] shape) => (float[?, ?] y) { y = Reshape (x, shape) }"))
    x = np.arange(4, dtype=np.float32)
    for shape in ([2, 2], [1, 4], [2, 2]):
        assert model.run([x, np.array(shape)])[0].shape == tuple(shape)
    assert model.graph([x, np.array([2, 2])]) is model.graph([x + 1, np.array([2, 2])])
    with pytest.raises(weft.Error, match=r'"shape" decides a shape.*example inputs'):
        model.graph()


@on_each_device
def test_outputs_may_be_inputs_constants_or_each_other(device):
    text = """g (float[2] x, float[1] unread) => (float[2] x, float[2] a, float[2] b, int64[1] n, float[6, 2] w) {
        a = Neg (x)
        b = Identity (a)
        n = Shape (unread)
    }"""
    x = np.float32([1, 2])
    outputs = weft.onnx.run_model(parse(text, w=W), [x, x[:1]], device)
    for actual, expected in zip(outputs, [x, -x, -x, np.array([1]), W], strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_local_functions_are_inlined_with_their_attributes():
    text = """g (float[2] x) => (float[2] y) {
        a = local.Leak <slope = 0.5> (x)
        y = local.Leak (a)
    }
    <domain: "local", opset_import: ["" : 21]>
    Leak <slope: float = 0.25> (v) => (r) { r = LeakyRelu <alpha: float = @slope> (v) }"""
    assert weft.onnx.run_model(parse(text), [np.float32([-8, 8])])[0].tolist() == [-1, 8]


def test_one_error_lists_every_missing_op_and_type():
    text = """g (float[2, 2] x, string[2] words, bool c) => (float y) {
        a = RandomUniformLike (x)
        b = local.Unknown (a)
        d = com.microsoft.FastGelu <novelty = 1> (x, x, x)
        y = If (c) <then_branch = t () => (float r) { r = Det (x) }, else_branch = e () => (float r) { r = Det (x) }>
    }"""
    listed = "FastGelu with more than 2 inputs; .*FastGelu with novelty; op Det; op RandomUniformLike; op local.Unknown"
    with pytest.raises(weft.Error, match=f"{listed}; type STRING") as caught:
        weft.onnx.prepare(parse(text))
    assert caught.value.code == "unsupported"
    assert pickle.loads(pickle.dumps(caught.value)).reasons == caught.value.reasons
    assert not weft.onnx.is_compatible(parse(text))
    assert weft.onnx.is_compatible(CLASSIFIER)


@pytest.mark.parametrize("batch", ["1", "batch"])
def test_one_error_lists_every_missing_mode(batch):
    text = """g (float[BATCH, 1, 2, 2, 2, 2] x) => (float y) {
        a = MaxPool <kernel_shape = [1, 1, 1, 1]> (x)
        b = Cast <to = 8> (x)
        y = Add (a, b)
    }"""
    with pytest.raises(weft.onnx.UnsupportedError) as caught:
        weft.onnx.prepare(parse(text.replace("BATCH", batch)))
    assert caught.value.reasons == ("MaxPool with more than 3 spatial axes", "type STRING")


def test_a_branch_lists_its_missing_modes_when_it_is_taken():
    text = """g (float[n, 1, 2, 2, 2, 2] x, bool c) => (float y) {
        y = If (c) <else_branch = e () => (float r) { r = Neg (x) }, then_branch = t () => (float r) {
            a = MaxPool <kernel_shape = [1, 1, 1, 1]> (x)
            r = Cast <to = 8> (x)
        }>
    }"""
    model, x = weft.onnx.prepare(parse(text)), np.ones((1, 1, 2, 2, 2, 2), np.float32)
    assert model.run([x, np.array(False)])[0].max() == -1
    with pytest.raises(weft.onnx.UnsupportedError, match="spatial axes; type STRING"):
        model.run([x, np.array(True)])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda model: model.graph.node.reverse(),
        lambda model: model.graph.ClearField("name"),
        lambda model: setattr(model, "ir_version", 3),
        lambda model: setattr(model.graph.node[0], "domain", "ai.onnx"),
        lambda model: model.graph.initializer.insert(0, numpy_helper.from_array(-W, "w")),
        lambda model: model.graph.input[0].type.tensor_type.ClearField("shape"),
    ],
)
def test_what_onnx_runtime_lets_pass_runs(spoil):
    model = copy.deepcopy(CLASSIFIER)
    spoil(model)
    before = model.SerializeToString()
    np.testing.assert_array_equal(weft.onnx.run_model(model, [X])[1], X.reshape(4, 6) @ W)
    assert model.SerializeToString() == before


def test_nodes_are_sorted_by_what_their_subgraphs_read():
    text = """g (float[] x, bool c) => (float y) {
        y = If (c) <then_branch = t () => (float r) { r = Neg (b) b = Add (a, a) }, else_branch = e () => (float s) {
            s = Neg (x)
        }>
        a = Abs (x)
    }"""
    model = weft.onnx.prepare(parse(text))
    for x in (X, W):  # The rank is open.
        np.testing.assert_array_equal(model.run([x, np.array(True)])[0], -2 * abs(x))


def test_dims_that_are_called_by_a_question_mark_may_differ():
    model = weft.onnx.prepare(parse('g (float["?", "?"] x) => (float y) { y = Neg (x) }'))
    assert len(model.graph().ranges) == 2


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("[up] y = MatMul (x, x)", r'MatMul "up".*float32\[2, 3\] cannot be multiplied'),
        ("[join] y = Concat <axis = 5> (x, x)", 'Concat "join".*axis 5 is out of range'),
        ("i = Constant <value_int = 2> () y = Gather (x, i)", "Gather.*out of range"),
        ("i = Constant <value_ints = [1, 2, 3]> () y = Add (x, i)", "Add.*types.*differ"),
        ("y = Add (x, z) z = Neg (y)", "depends on its own result"),
        ("y = Relu (missing)", "not valid.*missing"),
    ],
)
def test_a_wrong_model_is_an_error_that_names_the_node(body, message):
    with pytest.raises(weft.Error, match=f"(?s){message}") as caught:
        weft.onnx.prepare(parse(f"g (float[2, 3] x) => (float y) {{ {body} }}"))
    assert caught.value.code == "invalid_graph"


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([], r"takes the inputs \['x'\], but was given 0"),
        ({"z": X}, r"was given \['z'\]"),
        ([X[:, :1]], r'"x" is \[4, 1, 3\], but the model takes'),
        ([X.astype(np.float64)], '"x" is float64, but the model takes float32'),
        ([X.tolist()], '"x" is a list'),
    ],
)
def test_wrong_inputs_are_named(inputs, message):
    with pytest.raises(weft.Error, match=message):
        weft.onnx.prepare(CLASSIFIER).run(inputs)


def test_files_and_devices_that_cannot_be_used(tmp_path):
    (tmp_path / "text.onnx").write_text("not a model")
    for source, device, code in [
        (tmp_path / "absent.onnx", "CPU", "io"),
        (tmp_path / "text.onnx", "CPU", "format"),
        (CLASSIFIER, "TPU", "invalid_argument"),
        *([] if weft.has_gpu() else [(CLASSIFIER, "CUDA", "unsupported")]),
    ]:
        with pytest.raises(weft.Error) as caught:
            weft.onnx.prepare(source, device)
        assert caught.value.code == code


def test_a_path_brings_its_external_data(tmp_path):
    model = onnx.ModelProto.FromString(CLASSIFIER.SerializeToString())
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    np.testing.assert_array_equal(weft.onnx.run_model(tmp_path / "m.onnx", [X])[1], X.reshape(4, 6) @ W)


@pytest.mark.parametrize("is_one_file", [False, True])
def test_external_data_may_be_empty_packed_hard_linked_or_of_no_stated_length(tmp_path, is_one_file):
    text = "g (float[2] x) => (float y) { w = Cast <to = 1> (codes) y = Concat <axis = 0> (nothing, x, w) }"
    model = parse(text, codes=np.array([1, -2, 3], ml_dtypes.int4), nothing=np.float32([]), unused=W)
    settings = {"all_tensors_to_one_file": is_one_file, "size_threshold": 0}
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, **settings)
    for file in list(tmp_path.iterdir()):
        file.with_suffix(".link").hardlink_to(file)
    for tensor in model.graph.initializer:
        tensor.external_data.remove(next(each for each in tensor.external_data if each.key == "length"))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    assert weft.onnx.run_model(tmp_path / "m.onnx", [np.float32([5, 6])])[0].tolist() == [5, 6, 1, -2, 3]


def test_external_data_may_be_linked_as_in_a_hubs_cache_and_no_further(tmp_path):
    blobs, snapshot, elsewhere = (tmp_path / name for name in ("blobs", "snapshot", "elsewhere"))
    for folder in (blobs, snapshot, elsewhere):
        folder.mkdir()
    model = onnx.ModelProto.FromString(CLASSIFIER.SerializeToString())
    onnx.save(model, blobs / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    for name, blob in (("m.onnx", "1a"), ("m.data", "2b")):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / blob))
    np.testing.assert_array_equal(weft.onnx.run_model(snapshot / "m.onnx", [X])[1], X.reshape(4, 6) @ W)

    (snapshot / "m.data").unlink()
    (snapshot / "m.data").symlink_to((blobs / "2b").rename(elsewhere / "2b"))
    with pytest.raises(weft.Error, match="outside the model's folder"):
        weft.onnx.prepare(snapshot / "m.onnx")


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 48\n"


@pytest.mark.parametrize(
    ("name", "content", "code", "cause"),
    [
        ("m.onnx", b"", "format", "the file is empty"),
        ("m.onnx", LFS_POINTER, "format", "the file is a Git LFS pointer"),
        ("m.onnx", b"<!DOCTYPE html>", "format", "no ONNX model"),
        ("m.onnx", None, "io", "No such file"),
        ("m.data", b"", "format", '"m.data" is empty'),
        ("m.data", LFS_POINTER, "format", '"m.data" is a Git LFS pointer'),
        ("m.data", bytes(47), "format", "m.data.* is truncated"),
        ("m.data", None, "io", '"m.data" cannot be read: No such file'),
    ],
)
def test_a_damaged_file_is_named_with_the_cause(tmp_path, name, content, code, cause):
    model = onnx.ModelProto.FromString(CLASSIFIER.SerializeToString())
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    (tmp_path / name).unlink()
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(weft.Error, match=rf"m\.onnx: .*{cause}") as caught:
        weft.onnx.prepare(tmp_path / "m.onnx")
    assert caught.value.code == code


@pytest.mark.filterwarnings("ignore:.*experimental")
@pytest.mark.parametrize("name", ["m.onnx", "m.json", "m.textproto", "m.onnxtxt"])
def test_a_file_of_each_format_runs_whole_and_is_refused_when_cut(tmp_path, name):
    path = tmp_path / name
    onnx.save(CLASSIFIER, path)
    np.testing.assert_array_equal(weft.onnx.run_model(path, [X])[1], X.reshape(4, 6) @ W)
    whole = path.read_bytes()
    for size in range(1, len(whole) // 2, 7):
        path.write_bytes(whole[:size])
        with pytest.raises(weft.Error, match=f"{name}: .*truncated"):
            weft.onnx.prepare(path)


def test_a_changed_byte_raises_only_wefts_error(tmp_path):
    whole, refused = CLASSIFIER.SerializeToString(), 0
    for place in range(len(whole)):
        (tmp_path / "m.onnx").write_bytes(whole[:place] + bytes([whole[place] ^ 0x81]) + whole[place + 1 :])
        try:
            weft.onnx.run_model(tmp_path / "m.onnx", [X])
        except weft.Error:
            refused += 1
    assert refused > len(whole) // 2


def test_weights_that_are_not_there_are_named():
    model = onnx.ModelProto.FromString(CLASSIFIER.SerializeToString())
    model.graph.initializer[0].raw_data += bytes(4)
    with pytest.raises(weft.Error, match='"w" does not fit its shape'):
        weft.onnx.prepare(model)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "w.data")
    with pytest.raises(weft.Error, match='"w" is in a file that was not loaded'):
        weft.onnx.prepare(model)


def test_a_model_may_change_after_it_is_prepared():
    source = onnx.ModelProto.FromString(CLASSIFIER.SerializeToString())
    model = weft.onnx.prepare(source)
    source.graph.node[-1].op_type = "Neg"
    source.graph.initializer[0].raw_data = bytes(W.nbytes)
    np.testing.assert_array_equal(model.run([X])[0], np.maximum(X.reshape(4, 6) @ W, 0))


def test_run_node():
    node = helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert weft.onnx.run_node(node, [np.float32([1, 3]), np.float32(2)])[0].tolist() == [1, 2]


def test_what_is_saved_loads_and_gives_the_same_result(tmp_path):
    text = """g (float[n, 2, 3] "onnx::x") => (float[n, 2, 2] y) {
        t = Transpose (w)
        wide = Expand ("onnx::x", shape)
        picked = Gather <axis = 3> (wide, indices)
        product = MatMul (picked, t)
        y = Where (mask, product, fill)
    }"""
    constants = {"w": W[:4].reshape(2, 4), "shape": np.array([2, 1, 1, 1]), "indices": np.array([2, 0, 1, 1])}
    model = weft.onnx.prepare(parse(text, **constants, mask=np.array([True, False]), fill=np.float32([7, 8])))
    model.save(tmp_path / "saved", [X])

    graph = weft.load_graph(tmp_path / "saved" / "graph.json")  # the C++ library's reader
    weights = safetensors.numpy.load_file(tmp_path / "saved" / "model.safetensors")
    np.testing.assert_array_equal(graph({"onnx_x": X, **weights}), model.run([X])[0], strict=True)
    assert [tensor.name for tensor in graph.outputs] == ["y"]


@pytest.mark.gpu
def test_cuda_tensors_run_in_place_and_can_be_captured():
    torch = pytest.importorskip("torch")
    model, x = weft.onnx.prepare(CLASSIFIER, "CUDA"), torch.from_numpy(X).cuda()
    model.run([x])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        _, product = model.run([x])
    x.mul_(2)
    graph.replay()
    np.testing.assert_array_equal(product.cpu().numpy(), 2 * X.reshape(4, 6) @ W)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: weft.onnx.prepare(CLASSIFIER, efort="tuned"), 'no option "efort"'),
        (lambda: weft.onnx.prepare(CLASSIFIER, precision="f8"), 'precision is "f16" or "bf16"'),
        (lambda: weft.onnx.prepare(CLASSIFIER, examples=[[X]]), "no precision is given"),
        (lambda: weft.onnx.prepare(CLASSIFIER, 0), "the device must be a string"),
        (lambda: weft.onnx.prepare(CLASSIFIER.SerializeToString()), "a path must be a string, not bytes"),
    ],
)
def test_bad_arguments_of_prepare(call, message):
    with pytest.raises(weft.Error, match=message):
        call()
