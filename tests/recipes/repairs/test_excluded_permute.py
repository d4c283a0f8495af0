from support.faults import FaultTests, case, conv, linear
from support.models import VECTOR
from support.programs import (
    PTQ,
    QAT,
)


class TestExcludedPermute(FaultTests):
    kind = "excluded_permute"
    has_old_bytes = False
    recipe_types = (PTQ, QAT)
    wrong = {
        "linear": case(
            lambda m, x: m.fc(x),
            fc=linear(),
            shape=VECTOR,
            options={"operators_not_to_delegate": ["aten::permute"]},
        ),
        "beside": case(
            lambda m, x: m.fc(x.permute(1, 0)),
            fc=linear(),
            shape=(16, 16),
            on_cpu=1,
            options={"operators_not_to_delegate": ["aten::permute"]},
        ),
    }
    sound = {
        "no_linear": case(
            lambda m, x: m.a(x).permute(0, 3, 1, 2),
            a=conv(),
            options={"operators_not_to_delegate": ["aten::permute"]},
        ),
    }
