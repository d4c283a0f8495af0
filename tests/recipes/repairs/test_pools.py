import re

import pytest
import torch
from torch.nn import functional as F

from neutron_recipes import CompilerError
from neutron_recipes.findings import Findings
from neutron_recipes.passes import phases, registry
from support.faults import FaultTests, case, conv
from support.judging import kinds, program_sqnr
from support.models import Function
from support.programs import PTQ, QAT

VOLUME = (2, 3, 7, 8, 9)
POOLS = {
    "adaptive_1d": lambda x: F.adaptive_max_pool1d(x.flatten(2), 5),
    "adaptive_1d_unbatched": lambda x: F.adaptive_max_pool1d(x.flatten(0, 3), 3),
    "adaptive_2d": lambda x: F.adaptive_max_pool2d(x[0], (3, None)),
    "adaptive_2d_growing": lambda x: F.adaptive_max_pool2d(x[0, 0], (11, 3)),
    "adaptive_3d": lambda x: F.adaptive_max_pool3d(x, (3, 2, 4)),
    "adaptive_mean": lambda x: F.adaptive_avg_pool3d(x, (2, 3, 4)),
    "max": lambda x: F.max_pool3d(x, 2),
    "max_unbatched": lambda x: F.max_pool3d(x[0], 3, (1, 2, 3), 1, (2, 1, 1), ceil_mode=True),
    "mean": lambda x: F.avg_pool3d(x, (2, 3, 4), 2, 1, ceil_mode=True),
    "mean_without_padding": lambda x: F.avg_pool3d(x, 3, 2, 1, True, count_include_pad=False),
    "divisor": lambda x: F.avg_pool3d(x, 2, divisor_override=3),
    "divisor_in_depth": lambda x: F.avg_pool3d(x, (2, 1, 1), divisor_override=3),
    "response_norm": lambda x: F.local_response_norm(x[0], 3, alpha=1),
}


class TestPoolKernel(FaultTests):
    kind = "pool_kernel"
    wrong = {
        "global": case(lambda m, x: F.adaptive_max_pool2d(m.a(x), 1), a=conv()),
        "volume": case(lambda m, x: F.max_pool3d(m.a(x)[None], 2), a=conv()),
    }
    sound = {"global_mean": case(lambda m, x: F.adaptive_avg_pool3d(x.relu()[None], 1))}

    def assert_wrong(self, exported, wrong, recipe_type):
        """The simulator would run the pool on PyTorch."""
        assert "missing_kernel" in kinds(exported, repaired=False)


@pytest.mark.parametrize("pool", POOLS.values(), ids=POOLS)
def test_the_pools_in_two_dimensions_are_equal(pool):
    x = torch.randn(VOLUME)
    graph = torch.export.export(Function(lambda m, x: pool(x)), (x,)).module()
    findings = Findings("forward", keep_old_bytes=False, has_own_quantizer=False)
    registry.run(phases.Captured(findings, graph, PTQ))
    assert not re.search(r"aten\.(adaptive_max|\w*pool3d)", graph.code)
    torch.testing.assert_close(graph(x), pool(x))


class TestMaxPoolUsers(FaultTests):
    kind = "max_pool_users"
    has_old_bytes = False
    recipe_types = (PTQ, QAT)
    wrong = {
        "residual": case(lambda m, x: m.a(y := F.max_pool2d(x, 2)) + y, a=conv()),
        "stem": case(lambda m, x: m.b(y := F.max_pool2d(m.a(x), 3, 2, 1)) + y, a=conv(), b=conv()),
    }
    sound = {
        "one_user": case(lambda m, x: m.a(F.max_pool2d(x, 2)), a=conv()),
        "average": case(lambda m, x: m.a(y := F.avg_pool2d(x, 2, 2)) + y, a=conv()),
    }


def test_a_result_that_also_leaves_the_partition():
    wrong = case(lambda m, x: m.a(y := F.max_pool2d(x, 2)) + y + F.elu(y), a=conv())
    assert program_sqnr(wrong.export(PTQ), wrong.build(), wrong.data) > 28


@pytest.mark.parametrize("compiler", ["host", "sdk"])
def test_unrepaired_it_is_caught_before_the_compiler(monkeypatch, compiler):
    others = [each for each in registry.PASSES if each.name != "max_pool_users"]
    monkeypatch.setattr(registry, "PASSES", others)
    with pytest.raises(CompilerError, match=r"broken TFLite graph: .* nothing has written it"):
        TestMaxPoolUsers.wrong["residual"].export(PTQ, compiler=compiler)
