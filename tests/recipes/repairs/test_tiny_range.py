from support.faults import FaultTests, case, conv


def faint(layer):
    layer.weight.data *= 1e-4
    return layer


class TestTinyRange(FaultTests):
    kind = "tiny_range"
    wrong = {
        "input": case(lambda m, x: m.a(x), a=conv(bias=False), scale=1e-4),
        "inside": case(
            lambda m, x: m.b(m.a(x).relu()), a=lambda: faint(conv(bias=False)()), b=conv(bias=False)
        ),
    }
    sound = {
        "small": case(lambda m, x: m.a(x), a=conv(bias=False), scale=0.02),
    }
