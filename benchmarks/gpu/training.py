"""Our reconstruction beside splatfacto, both scored by one renderer on the held-out photos."""

from benchmarks.gpu.stock import STRATEGY, Splatfacto
from benchmarks.harness import Scorer, Scores, finish, start
from benchmarks.measuring import Cost, costing, judge, now, report
from perceptual_laga.perceptual.settings import ReconstructionSettings
from perceptual_laga.splat.capture import Capture
from perceptual_laga.splat.gaussians import Gaussians

MOST_GIGABYTES, MOST_OF_STOCK_TIME = 8, 0.5


def _stock(capture: Capture, scorer: Scorer, steps: int, deadline: float) -> tuple[int, Cost, Scores]:
    """If time is short it stops just before an opacity reset, which is when it is at its best."""
    with costing(scorer.device) as cost:
        run, stretch = Splatfacto(capture, scorer.device, seed=0), 0.0
        while run.steps_done < steps and (not run.steps_done or now() + stretch < deadline):
            began = now()
            for _ in range(min(STRATEGY.reset_every, steps - run.steps_done)):
                run.step()
            stretch = now() - began
    return run.steps_done, cost, scorer.score(Gaussians.of(run.params))


def race(capture: Capture, scorer: Scorer, steps: int, deadline: float) -> Gaussians:
    """Trains splatfacto, and then ours on its defaults for ever more steps until its LPIPS is as low."""
    for index in range(len(capture.photos)):  # Neither pays for decoding them.
        capture.photos.load(index)
    done, stock_cost, stock = _stock(capture, scorer, steps, (now() + deadline) / 2)
    report(f"splatfacto, {done:,} steps" + ("" if done == steps else " (out of time)"), f"{stock_cost}, {stock}")
    share = None
    for own_steps in (-(-done // 8), -(-done // 4), -(-done // 2), done):
        with costing(scorer.device) as cost:
            gaussians = finish(start(capture, ReconstructionSettings(), own_steps, scorer.device))
        own = scorer.score(gaussians)
        report(f"Ours, {own_steps:,} steps", f"{cost}, {own}")
        if own.lpips is not None and stock.lpips is not None and own.lpips <= stock.lpips:
            share = cost.seconds / stock_cost.seconds
        if share is not None or now() + 2.5 * cost.seconds > deadline:
            break
    name = "Time to splatfacto's LPIPS, over its time"
    if share is None and stock.lpips is not None:
        report(name, f"MISSED: not reached in {cost.seconds / stock_cost.seconds:.2f} of its time")
    else:
        judge(name, share, MOST_OF_STOCK_TIME)
    judge("Peak GPU memory in our last run", cost.gigabytes, MOST_GIGABYTES, " GB")
    return gaussians
