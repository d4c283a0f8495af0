from torch import nn

from support.faults import FaultTests, case, conv, linear, norm
from support.programs import PTQ, PTQ_CPU


class TestStackedBatchNorm(FaultTests):
    kind = "stacked_batch_norm"
    recipe_types = (PTQ, PTQ_CPU)
    wrong = {
        "stem_and_block": case(
            lambda m, x: m.other(y := m.bn(m.a(x))).relu() + y,
            a=conv(bias=False),
            bn=norm(),
            other=norm(),
        ),
        "three": case(
            lambda m, x: m.bn(m.other(m.bn(m.a(x)))), a=conv(), bn=norm(), other=norm(affine=False)
        ),
        "transposed": case(
            lambda m, x: m.bn(m.bn(m.up(x))), up=lambda: nn.ConvTranspose2d(4, 4, 2, 2), bn=norm()
        ),
        "linear": case(
            lambda m, x: m.bn(m.bn(m.fc(x))),
            fc=linear(),
            bn=lambda: nn.BatchNorm1d(16),
            shape=(2, 16),
        ),
    }
    sound = {"apart": case(lambda m, x: m.bn(m.bn(m.a(x)).relu()), a=conv(), bn=norm())}
