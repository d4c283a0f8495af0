from torch.nn import functional as F

from support.faults import FaultTests, case, conv
from support.programs import PTQ_CPU, QAT_CPU


def attend(m, x, **options):
    return F.scaled_dot_product_attention(m.a(x), x, x, **options)


class TestAttentionLayout(FaultTests):
    kind = "attention_layout"
    has_old_bytes = False
    recipe_types = (PTQ_CPU, QAT_CPU)
    wrong = {
        "flatten": case(lambda m, x: attend(m, x).flatten(1), a=conv()),
        "later": case(lambda m, x: (attend(m, x, is_causal=True) + x).view(4, 64), a=conv()),
        "twice": case(lambda m, x: attend(m, attend(m, x) + x).reshape(4, 64), a=conv(bias=False)),
    }
    sound = {
        "joined_heads": case(lambda m, x: attend(m, x).transpose(1, 2).reshape(1, 8, 32), a=conv())
    }
