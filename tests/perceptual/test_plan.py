import pytest
from hypothesis import given
from hypothesis import strategies as st

from perceptual_laga.errors import InputError
from perceptual_laga.perceptual.plan import Plan
from perceptual_laga.perceptual.settings import ReconstructionSettings, default_steps


def test_a_gpu_gets_the_papers_schedule_and_rates():
    plan = Plan.of(ReconstructionSettings(), default_steps("cuda"), "cuda", 100)
    assert (plan.refine_every, plan.refine_from, plan.refine_until) == (100, 600, 15_000)
    assert (plan.high_every, plan.medium_every, plan.reset_every) == (1000, 1500, 3000)
    assert (plan.lift_at, plan.restart_at, plan.least_opacity) == ((5000, 10_000), 15_000, 0.005)
    assert plan.rates_at(0, 1.0)["means"] == pytest.approx(1.6e-4)
    assert list(plan.rates_at(30_000, 1.0).values()) == pytest.approx(
        [1.6e-6, 0.005, 0.001, 0.05, 0.0025, 1.25e-4, 0.05]
    )


@given(st.integers(6, 100_000))
def test_any_run_densifies_and_then_settles(steps):
    plan = Plan.of(ReconstructionSettings(), steps, "cpu", 100)
    assert plan.refine_from <= plan.refine_until < steps
    events = (plan.refine_from, plan.high_every, plan.medium_every, plan.reset_every, *plan.lift_at)
    assert all(step % plan.refine_every == 0 for step in events)
    assert plan.sh_degree_at(steps) == 3


@pytest.mark.parametrize("option", [{"sh_degree": 4}, {"max_gaussians": 0}, {"ssim_lambda": float("nan")}])
def test_an_option_out_of_range_is_refused_by_name(option):
    with pytest.raises(InputError, match=next(iter(option)).replace("_", "-")):
        Plan.of(ReconstructionSettings(**option), 100, "cpu", 100)
