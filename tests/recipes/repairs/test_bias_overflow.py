from support.faults import FaultTests, case, conv, linear
from support.models import VECTOR
from support.programs import PTQ, PTQ_CPU


def with_a_dead_channel():
    """As weight decay leaves them, once BatchNorm is folded."""
    layer = conv()()
    layer.weight.data[0] *= 1e-7
    layer.bias.data[0] = 3
    return layer


class TestBiasOverflow(FaultTests):
    kind = "bias_overflow"
    recipe_types = (PTQ, PTQ_CPU)
    wrong = {
        "dead_channel": case(lambda m, x: m.a(x), a=with_a_dead_channel, scale=0.1),
        "tiny_inputs": case(lambda m, x: m.fc(x), fc=linear(), shape=VECTOR, scale=1e-7),
    }
    sound = {
        "ordinary": case(lambda m, x: m.a(x), a=conv(), scale=0.1),
    }
