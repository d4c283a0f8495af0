from torch.nn import functional as F

from support.faults import FaultTests, case, conv, linear
from support.programs import PTQ, QAT

SMALL = (1, 4, 2, 2)


def classifier(activation):
    return lambda m, x: m.fc(activation(F.max_pool2d(m.a(x), 3, 1, 1)).flatten(1))


def with_its_copy(m, x):
    y = (m.a(x) + x).sigmoid_()
    return y + y.clone()


class TestCarriedAlong(FaultTests):
    kind = "carried_along"
    has_old_bytes = False
    recipe_types = (PTQ, QAT)
    wrong = {
        "relu6": case(
            classifier(lambda y: F.relu6(y, inplace=True)),
            a=conv(),
            fc=linear(),
            shape=SMALL,
            on_cpu=2,
        ),
        "sigmoid": case(with_its_copy, a=conv(), on_cpu=2),
        "two_users": case(
            lambda m, x: (y := m.a(x).flatten(2).unflatten(2, (8, 8))).transpose(2, 3) + y,
            a=conv(),
            on_cpu=2,
        ),
        "pixel_shuffle": case(lambda m, x: F.pixel_shuffle(m.a(x), 2).relu(), a=conv(), on_cpu=4),
    }
    sound = {"relu": case(classifier(lambda y: y.relu_()), a=conv(), fc=linear(), shape=SMALL)}
