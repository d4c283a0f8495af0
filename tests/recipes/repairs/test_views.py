import torch

from support.faults import FaultTests, case, conv
from support.models import IMAGE


def writing(write):
    def forward(m, x):
        y = m.a(x)
        write(y, x)
        return y

    return forward


def zero_half(y, x):
    y[:, :2] = 0


def gate(y, x):
    y[..., :2] = y[..., :2].sigmoid()


def copy_a_channel(y, x):
    y[:, 1] = x[:, 0]


def copy_every_second(y, x):
    y[:, ::2] = x[:, 1::2]


def reads_an_earlier_view(m, x):
    y = m.a(x)
    flat = y.view(1, -1)
    y += 1
    return flat


def accumulates(m, x):
    total = torch.zeros(IMAGE)
    total += m.a(x)
    return total


def flattens_after_a_transposed_write(m, x):
    y = m.a(x)
    y.transpose(1, 2)[:, :3].relu_()
    return y.view(1, -1) + y.tanh().view(1, -1)


class TestViewWrite(FaultTests):
    kind = "view_write"
    wrong = {
        "assign": case(writing(zero_half), a=conv()),
        "add": case(writing(lambda y, x: y[:, :2].add_(1)), a=conv()),
        "gate": case(writing(gate), a=conv()),
        "clamp": case(writing(lambda y, x: y.view(1, -1).clamp_(min=0)), a=conv()),
        "transposed": case(writing(lambda y, x: y.transpose(1, 2)[:, :3].relu_()), a=conv()),
        "power": case(writing(lambda y, x: y[:, :2].pow_(2)), a=conv(), on_cpu=1),
        "flattened": case(flattens_after_a_transposed_write, a=conv(), on_cpu=2),
        "channel": case(lambda m, x: writing(copy_a_channel)(m, x).relu(), a=conv(), on_cpu=2),
        "strided": case(writing(copy_every_second), a=conv(), on_cpu=3),
        "earlier_view": case(reads_an_earlier_view, a=conv()),
        "zeros": case(accumulates, a=conv()),
    }
    sound = {
        "whole": case(writing(lambda y, x: y.add_(x).relu_()), a=conv()),
        "after_a_cast": case(lambda m, x: m.a(x).float().add_(1), a=conv()),
        "after_a_copy": case(lambda m, x: m.a(x).transpose(1, 2).contiguous().sin_(), a=conv()),
    }
