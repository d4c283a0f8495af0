"""Exports that are written out by hand get a note, and are never rewritten."""

import ast

import pytest

from migrate.helpers import EDGE, PTQ, assert_unchanged, notes, write

FLOW = """\
from executorch.backends.nxp.neutron_partitioner import NeutronPartitioner
from executorch.backends.nxp.quantizer.neutron_quantizer import NeutronQuantizer
example = {example}
quantizer = {quantizer}
graph = torch.export.export(net, example).module()
{quantize}
spec = generate_neutron_compile_spec({options})
{lower}
"""
PARTS = {
    "example": "(torch.randn(1, 8),)",
    "quantizer": "NeutronQuantizer(target)",
    "quantize": "graph = calibrate_and_quantize(graph, data, quantizer)",
    "options": "",
    "lower": "to_edge_transform_and_lower(program, partitioner=[NeutronPartitioner(spec)])",
}
QAT = "NXPRecipeType.INT8_QAT_NEUTRON"


def flow(**parts: str) -> str:
    return FLOW.format(**PARTS | parts)


def message(code: str, **options) -> str:
    [note] = assert_unchanged(code, **options).diagnostics
    assert note.code.label == "NM006"
    return note.message


def suggestion(**parts: str) -> str:
    return message(flow(**parts)).split("`")[-2]


def prepared(body: str, function: str = "prepare_pt2e") -> str:
    return f"m = {function}(graph, quantizer)\n{body}\ngraph = convert_pt2e(m)"


def test_a_note_leaves_the_status_alone(report):
    write("a.py", flow())
    write("broken.py", f"{flow()}(")
    result = report("--check", ".")
    assert (result["status"], result["remarks"]) == (0, [("a.py", "NM006")])
    call = f"export_model(net, {PTQ}, NeutronRecipeConfig((1, 8), calibration_data=data))"
    assert (result["notes"][0]["line"], result["notes"][0]["message"].split("`")[1]) == (6, call)


@pytest.mark.parametrize(
    ("body", "data"),
    [
        ("for x in data: m(x)", "data"),
        ("for sample in load(9): m(*sample)", "load(9)"),
        ("with no_grad():\n for x, _ in loader: m(x)", "[(x,) for x, _ in loader]"),
        (
            "for b in loader:\n x, y = b\n x = x / 255\n out = m(x)",
            "[(b[0] / 255,) for b in loader]",
        ),
        ("m(*example)", "[example]"),
        ("def run(model, rows):\n for row in rows: model(row)\nrun(m, rows=data)", "data"),
        ("library.calibrate(m)", "..."),
    ],
)
def test_the_calibration_data(body, data):
    data = ast.unparse(ast.parse(data))  # Python 3.10 brackets a loop's targets.
    assert suggestion(quantize=prepared(body)).endswith(f"(1, 8), calibration_data={data}))")


@pytest.mark.parametrize("data", ["get_random_calibration_inputs(specs)", "None"])
def test_a_flow_on_noise_says_so(data):
    step = f"noise = {data}\ngraph = calibrate_and_quantize(graph, noise, quantizer)"
    assert suggestion(quantize=step).endswith("((1, 8), random_calibration=True))")


@pytest.mark.parametrize(
    ("example", "spec"),
    [
        ("(torch.ones(1, 8), torch.ones((1, 4)))", "[(1, 8), (1, 4)]"),
        (
            "(torch.randint(9, (1, 8)),)",
            "[ModelInputSpec((1, 8), torch.int64, torch.contiguous_format)]",
        ),
        ("next(batches)", "[ModelInputSpec(x.shape, x.dtype) for x in example]"),
    ],
)
def test_the_input_spec(example, spec):
    assert f"NeutronRecipeConfig({spec}, " in suggestion(example=example)


def test_options_come_from_the_users_own_expressions():
    lower = (
        "parts = [NeutronPartitioner(spec, target, custom)] if args.npu else []\n"
        "edge = to_edge(export(graph, example)).to_backend(parts)\n"
        "if args.int8: edge.transform([RemoveIOQuantOpsPass(edge)])"
    )
    options = "args.chip, operators_not_to_delegate=None, use_profiling=args.profile"
    assert suggestion(options=options, lower=lower) == (
        "export_model(net, NXPRecipeType.from_flags(delegate_to_npu=args.npu), NeutronRecipeConfig("
        "(1, 8), calibration_data=data, target=args.chip, use_profiling=args.profile, "
        "custom_delegation_options=custom, remove_quant_io_ops=args.int8))"
    )


def test_qat_by_a_function():
    body = "m = move_exported_model_to_train(m)\nm = fit(m, epochs=2)"
    field = "train_fn=lambda m: fit(m, epochs=2)"
    expected = f"export_model(net, {QAT}, NeutronRecipeConfig((1, 8), {field}))"
    assert suggestion(quantize=prepared(body, "prepare_qat_pt2e")) == expected


def test_qat_with_the_loop_inline():
    body = "opt = SGD(m.parameters())\nfor x in load(9):\n loss(m(x)).backward()\nprint(m)"
    text = message(flow(quantize=prepared(body, "prepare_qat_pt2e")))
    assert "`opt = SGD(m.parameters())` to the end of `for x in load(9)` in `def train(m)`" in text
    assert text.endswith(f"{QAT}, NeutronRecipeConfig((1, 8), train_fn=train))`")


def test_a_flow_in_two_functions_with_other_names():
    code = """
        from executorch.backends.nxp.neutron_partitioner import NeutronPartitioner as Partitioner
        from executorch.backends.nxp.quantizer.neutron_quantizer import NeutronQuantizer as Q
        def quantize(net, inputs):
            return calibrate_and_quantize(export(net, inputs), [inputs], Q(target))
        def lower(program):
            return to_edge_transform_and_lower(program, partitioner=[Partitioner(spec)])
        """
    assert "export_model(net, " in message(code)


def test_a_flow_in_a_page():
    first, second = flow().split("spec = ")
    assert message(f"```python\n{first}```\n\n```python\nspec = {second}```\n", path="a.md")


@pytest.mark.parametrize(
    "parts",
    [
        {"lower": "evaluate(graph)"},
        {"quantize": "pass"},
        {"quantizer": "MyQuantizer(NeutronQuantizer(target))"},
        {"lower": PARTS["lower"].replace("(spec)]", "(spec), XnnpackPartitioner()]")},
        {"lower": PARTS["lower"].replace("[Neutron", "[MyNeutron")},
        {"lower": PARTS["lower"].replace("(spec)", "(spec, check_op_support=mine)")},
        {"quantize": f"{PARTS['quantize']}  # neutron-migrate: skip"},
    ],
)
def test_quantizing_alone_and_custom_flows_get_nothing(parts):
    assert assert_unchanged(flow(**parts)).diagnostics == []


def test_a_private_copy_of_the_old_function():
    body = "".join(f"    {line}\n" for line in flow().splitlines())
    assert notes(assert_unchanged(f"def {EDGE}(net, shape):\n{body}")) == [("NM007", 1)]
