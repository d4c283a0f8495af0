"""The tests that every kind of fault gets. A kind's class lists its cases."""

import contextlib
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest
import torch
from torch import nn

from neutron_recipes import CompilerError, ModelInputSpec, NeutronError, explain
from neutron_recipes.passes import phases, registry
from neutron_recipes.passes.kinds import Step
from support import models
from support.graphs import listing, old_quantized, quantized_graph
from support.judging import kinds, program_sqnr
from support.models import IMAGE
from support.programs import PTQ, PTQ_CPU, QAT, QAT_CPU, session, standard_export
from support.reference import old_pte

RIGHT_DB = 28
_WHILE_LOWERING = (phases.ProgramPhase, phases.Cleaning, phases.Permuted)


def conv(**options):
    return lambda: nn.Conv2d(4, 4, 3, padding=1, **options)


def norm(**options):
    return lambda: nn.BatchNorm2d(4, **options)


def linear(**options):
    return lambda: nn.Linear(16, 16, **options)


@dataclass
class Case:
    """`function(model, x)`, where `members` make the model's layers and buffers."""

    function: Callable
    members: dict = field(default_factory=dict)
    shape: tuple = IMAGE
    scale: float = 1.0
    channels_last: bool = False
    on_cpu: int = 0
    in_qat: bool = True
    # A tensor inside is coarse, but the old program's output is still above `RIGHT_DB`.
    is_precaution: bool = False
    # In QAT, the second sample is the first times this.
    second: float = 0.5
    options: dict = field(default_factory=dict)

    @property
    def spec(self):
        order = torch.channels_last if self.channels_last else torch.contiguous_format
        return [ModelInputSpec(self.shape, dim_order=order)]

    @property
    def data(self):
        order = self.spec[0].dim_order
        noise = models.samples(self.shape, count=16)
        return [((self.scale * x).to(memory_format=order, copy=True),) for (x,) in noise]

    @property
    def held_out(self):
        """Other samples, a little smaller, since 16 do not show the whole range of noise."""
        return [(-0.8 * x,) for (x,) in reversed(self.data)]

    def data_for(self, recipe_type):
        """QAT without training takes its ranges almost wholly from the first sample."""
        first = self.data[0]
        return [first, (self.second * first[0],)] if recipe_type.is_qat else self.data

    def build(self):
        def factory():
            made = {name: make() for name, make in self.members.items()}
            return models.Function(self.function, **made)

        return models.build(factory).eval()

    def export(self, recipe_type, **options):
        """Without the guard, which would make up for a repair that fails."""
        options = {"accuracy_guard": False} | self._options(recipe_type) | options
        return session(self.build(), recipe_type, self.spec, **options)

    def quantize(self, recipe_type):
        options = {"accuracy_guard": False} | self._options(recipe_type)
        return quantized_graph(self.build(), recipe_type, self.spec, **options)

    def old_bytes(self, recipe_type):
        return old_pte(self.build(), recipe_type, self.spec, **self._options(recipe_type))

    def old_graph(self, recipe_type):
        return old_quantized(self.build(), recipe_type, self.spec, self.data_for(recipe_type))

    def _options(self, recipe_type):
        return {"get_calibration_inputs_fn": lambda _: self.data_for(recipe_type), **self.options}


def case(function, **given):
    """Whatever is no field of `Case` is a member of the model."""
    fields = {each.name for each in dataclasses.fields(Case)}
    members = {name: given.pop(name) for name in list(given) if name not in fields}
    return Case(function, members, **given)


class FaultTests:
    """The first of `wrong` and of `sound` run by default, under the first `types_by_default`."""

    kind: str
    wrong: dict[str, Case]
    sound: dict[str, Case]
    recipe_types = (PTQ, QAT, PTQ_CPU, QAT_CPU)
    # False where the old pipeline makes no valid program.
    has_old_bytes = True
    most_wrong_db = RIGHT_DB
    types_by_default = 1

    @classmethod
    def parameters(cls, cases):
        return [
            pytest.param(
                each,
                recipe_type,
                id=f"{name}-{recipe_type.name}",
                marks=() if index == 0 and rank < cls.types_by_default else pytest.mark.slow,
            )
            for index, (name, each) in enumerate(cases.items())
            for rank, recipe_type in enumerate(cls.recipe_types)
            if (rank < 2 or index == 0) and (each.in_qat or not recipe_type.is_qat)
        ]

    def test_it_is_repaired(self, wrong, recipe_type, caplog):
        # Where there are no old bytes to keep, asking for them must not stop the repair.
        is_first = wrong is next(iter(self.wrong.values())) and recipe_type is self.recipe_types[0]
        exported = wrong.export(recipe_type, keep_old_bytes=is_first and not self.has_old_bytes)
        self.assert_right(exported, wrong, recipe_type)
        assert f"Repaired {self.kind} in " in caplog.text
        if recipe_type is PTQ:
            assert len(explain(exported).cpu_operators) == wrong.on_cpu

    def test_the_old_program_is_wrong(self, wrong, monkeypatch, caplog):
        """Or else the repair is no longer needed. `keep_old_bytes` gives that program."""
        recipe_type, is_first = self.recipe_types[0], wrong is next(iter(self.wrong.values()))
        try:
            old = wrong.old_bytes(recipe_type)
        except (Exception, SystemExit):
            assert not (self.has_old_bytes and is_first)
            return
        if not self.has_old_bytes:
            steps = [each for each in registry.PASSES if isinstance(each, Step)]
            monkeypatch.setattr(registry, "PASSES", steps)
        try:
            exported = wrong.export(recipe_type, keep_old_bytes=True)
        except CompilerError:
            assert not self.has_old_bytes
            return
        assert exported.get_pte_buffer() == old
        if self.has_old_bytes:
            # In a later case, another fault that is kept too may hide this one.
            assert self.kind in kinds(exported, repaired=False) or not is_first
            assert "without keep_old_bytes" in caplog.text
        self.assert_wrong(exported, wrong, recipe_type)

    def test_a_sound_neighbour_is_left_alone(self, sound, recipe_type, request, caplog):
        """By default, a repair that comes before lowering is checked on the quantized graph."""
        own = (each.phase for each in registry.PASSES if each.name == self.kind)
        is_early = not any(issubclass(each, _WHILE_LOWERING) for each in own)
        if is_early and not request.node.get_closest_marker("slow"):
            assert listing(sound.quantize(recipe_type)) == listing(sound.old_graph(recipe_type))
        else:
            assert sound.export(recipe_type).get_pte_buffer() == sound.old_bytes(recipe_type)
        assert f"{self.kind} in " not in caplog.text

    @pytest.mark.slow
    def test_the_standard_route_repairs_it(self):
        wrong, recipe_type = next(iter(self.wrong.values())), self.recipe_types[0]
        exported = standard_export(
            wrong.build(), wrong.data_for(recipe_type), recipe_type, wrong.spec, **wrong.options
        )
        self.assert_right(exported, wrong, recipe_type)

    def assert_right(self, exported, wrong, recipe_type):
        assert self.kind in kinds(exported, repaired=True)
        assert not kinds(exported, repaired=False)
        assert program_sqnr(exported, wrong.build(), wrong.data_for(recipe_type)) > RIGHT_DB
        if not recipe_type.is_qat:
            assert program_sqnr(exported, wrong.build(), wrong.held_out) > 22

    def assert_wrong(self, exported, wrong, recipe_type):
        # A program that does not load, or does not run, is wrong too.
        with contextlib.suppress(RuntimeError, NeutronError):
            decibels = program_sqnr(exported, wrong.build(), wrong.data_for(recipe_type))
            assert (decibels > self.most_wrong_db) == wrong.is_precaution
