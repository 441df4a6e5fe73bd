"""A whole model in f16 is about as accurate as PyTorch is with the same weights."""

import copy
import io
import warnings

import onnx
import pytest

import weft.onnx


def efficientnet(torch, is_folded):
    """Its batch norms have the statistics of their inputs, without which the activations vanish."""
    torchvision = pytest.importorskip("torchvision")
    model = torchvision.models.efficientnet_b0(stochastic_depth_prob=0.0).requires_grad_(False)
    layers = [each for each in model.modules() if isinstance(each, torchvision.ops.Conv2dNormActivation)]
    for _, norm, *_ in layers:
        norm.momentum = 1
        norm.weight.normal_(0.5, 0.025)
        norm.bias.normal_(0.25, 0.05)
    model.train()(torch.randn(4, 3, 128, 128))
    model.eval()
    for layer in layers if is_folded else []:
        layer[0], layer[1] = torch.nn.utils.fuse_conv_bn_eval(layer[0], layer[1]), torch.nn.Identity()
    return model.half()


def exported(torch, model, x):
    """With the model's own weights. The exporter would fold batch norms in f16, which alone misses the bound."""
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, (x,), file, dynamo=False, do_constant_folding=False)
    return onnx.load_from_string(file.getvalue())


@pytest.mark.gpu
@pytest.mark.parametrize("is_folded", [False, True])
def test_efficientnet_in_f16_is_within_twice_pytorchs_error(cuda, is_folded):
    model, shape = efficientnet(cuda, is_folded).cuda(), (8, 3, 224, 224)
    prepared = weft.onnx.prepare(exported(cuda, model, cuda.zeros(shape).half().cuda()), "CUDA")
    wide = copy.deepcopy(model).double()
    for _ in range(3):
        x = cuda.randn(shape).half().cuda()
        exact = wide(x.double())
        ours, theirs = (((y - exact).norm() / exact.norm()).item() for y in (prepared.run([x])[0], model(x)))
        assert ours <= 2 * theirs < 1e-2
