"""What reaches the user when NXP's compiler fails, and where it can be started from."""

import ast
import multiprocessing
import re
from pathlib import Path

import pytest
from executorch.backends.nxp import nxp_backend

from neutron_recipes import CompilerError
from support import HAS_REAL_SDK, SDK_DOUBLE_DIR, models
from support.judging import program_sqnr
from support.models import VECTOR, build, samples
from support.programs import PTQ, cpu_operators, lower, pte, run_python, session

pytestmark = pytest.mark.skipif(HAS_REAL_SDK, reason="relies on what the double does")

DATA = samples(VECTOR)


def test_the_compilers_words_and_the_way_around_a_repair_reach_the_user(monkeypatch):
    model = models.Function(lambda self, x: self.body(x) * x[:, :8], body=build(models.linear))
    with monkeypatch.context() as patch:
        patch.setenv("SDK_DOUBLE_REFUSAL", "MUL needs a scale of 1/256")
        with pytest.raises(CompilerError) as raised:
            lower(model, PTQ, VECTOR, calibration_data=DATA)
    message = str(raised.value)
    assert "printed: MUL needs a scale of 1/256" in message
    assert "RuntimeError: raised: MUL needs" in message
    assert "'body.0' (linear at " in message
    advice = ast.literal_eval(re.search(r"operators_not_to_delegate=(\[.*?\])", message)[1])
    exported = session(model, PTQ, VECTOR, calibration_data=DATA, operators_not_to_delegate=advice)
    assert cpu_operators(exported.get_edge_program_manager()) == ["aten.mul.Tensor"]
    assert program_sqnr(exported, model, DATA) > 28


def export_bytes():
    return pte(build(models.linear), PTQ, VECTOR, calibration_data=DATA)


def test_a_daemonic_worker_can_export():
    receiver, sender = multiprocessing.Pipe(duplex=False)
    context = multiprocessing.get_context("fork")
    worker = context.Process(target=lambda: sender.send(export_bytes()), daemon=True)
    worker.start()
    sender.close()
    assert receiver.recv() == export_bytes()
    worker.join()


@pytest.mark.slow
def test_an_unguarded_script_runs_once_under_forkserver():
    Path("script.py").write_text(
        "import multiprocessing, torch, neutron_recipes as nr\n"
        "multiprocessing.set_start_method('forkserver', force=True)\n"
        "config = nr.NeutronRecipeConfig((1, 16), compiler='sdk', random_calibration=True)\n"
        "nr.lower_model(torch.nn.Linear(16, 8), nr.NXPRecipeType.INT8_PTQ_NEUTRON, config)\n"
        "print(multiprocessing.get_start_method(), file=open('runs', 'a'))\n"
    )
    run_python("import runpy; runpy.run_path('script.py', run_name='__main__')")
    assert Path("runs").read_text() == "forkserver\n"


@pytest.mark.skipif(
    not hasattr(nxp_backend, "NeutronCompilerManager"), reason="this ExecuTorch knows one SDK only"
)
def test_an_old_sdk_is_named():
    double = (SDK_DOUBLE_DIR / "eiq_neutron_sdk" / "__init__.py").read_text()
    Path("eiq_neutron_sdk.py").write_text(f"{double}\ndel neutron_compiler\n")
    Path("eiq_neutron_sdk-3.1.0.dist-info").mkdir()
    Path("eiq_neutron_sdk-3.1.0.dist-info/METADATA").write_text(
        "Name: eiq-neutron-sdk\nVersion: 3.1.0\n"
    )
    result = run_python(
        """
        import pytest, torch, neutron_recipes as nr
        config = nr.NeutronRecipeConfig((1, 16), use_profiling=True, random_calibration=True)
        with pytest.raises(nr.CompilerError, match="Profiling requires eIQ Neutron SDK"):
            nr.lower_model(torch.nn.Linear(16, 8), nr.NXPRecipeType.INT8_PTQ_NEUTRON, config)
        """,
        sdk_dir=Path.cwd(),
    )
    assert "SDK (eiq_neutron_sdk 3.1.0) is old" in result.stderr
