import pytest
from torch.nn import functional as F

from neutron_recipes import (
    CompilerError,
)
from neutron_recipes.passes import registry
from support.faults import FaultTests, case, conv
from support.judging import program_sqnr
from support.programs import (
    PTQ,
    QAT,
)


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
