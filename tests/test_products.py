import pytest
import torch

from captioning.model.products import linear


@pytest.mark.parametrize(("rows", "outputs"), [(1, 1024), (7, 1024), (7, 1023), (300, 1024)])
def test_blocks_give_the_plain_product(rows, outputs):
    torch.manual_seed(0)
    inputs, weight, bias = torch.randn(rows, 512), torch.randn(outputs, 512), torch.randn(outputs)
    expected = (inputs.double() @ weight.double().T).float()
    torch.testing.assert_close(linear(inputs, weight, bias), expected + bias, atol=1e-3, rtol=0)
    torch.testing.assert_close(linear(inputs, weight.T.contiguous().T, None), expected, atol=1e-3, rtol=0)
