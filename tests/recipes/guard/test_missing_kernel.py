import pytest
from torch.nn import functional as F

from neutron_recipes import ModelError, explain
from support.faults import case, conv
from support.judging import program_sqnr
from support.programs import PTQ, PTQ_CPU


def warnings(exported):
    return [each for each in explain(exported).findings if each.kind == "missing_kernel"]


def test_it_is_refused_unless_the_firmware_brings_the_kernel():
    model = case(lambda m, x: m.a(x).median(1).values, a=conv())
    with pytest.raises(ModelError, match=r"median at .* own_kernels=\['aten::median.dim_values'\]"):
        model.export(PTQ)
    exported = model.export(PTQ, own_kernels="aten::median")
    assert not explain(exported).findings
    assert program_sqnr(exported, model.build(), model.data) > 20


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.a(x).sort().values,
        lambda m, x: m.a(x).topk(3).values,
        lambda m, x: m.a(x).cumprod(1),
        lambda m, x: m.a(x).cumsum(1),
        lambda m, x: F.conv3d(x[None], m.a.weight[:2, None, :3]),
        lambda m, x: x.flatten(2).gather(2, F.adaptive_max_pool2d(x, 2, True)[1].flatten(2)),
    ],
    ids=["sort", "topk", "cumprod", "cumsum", "conv3d", "indices"],
)
def test_it_warns_exactly_where_the_runtime_fails(function):
    model = case(function, a=conv())
    exported = model.export(PTQ_CPU, keep_old_bytes=True)
    if warnings(exported):
        with pytest.raises(RuntimeError, match=r"0x:?1[24]"):
            program_sqnr(exported, model.build(), model.data)
    else:
        assert program_sqnr(exported, model.build(), model.data) > 20
