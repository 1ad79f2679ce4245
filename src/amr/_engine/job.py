"""A job from start to end."""

import logging
from functools import partial

from amr._base.errors import Error
from amr._base.functions import name_of
from amr._base.waits import in_thread
from amr._engine.locating import locating
from amr._engine.output import Output
from amr._engine.partitions import Partitions
from amr._engine.phases import fold_phase, map_phase, reduce_phase
from amr._engine.resources import resources
from amr._observers.ledger import Ledger
from amr._operators.policy import check_some_succeeded
from amr._operators.tally import Tally
from amr._plan import Plan, Stage


async def run_job(plan: Plan, output: Output, ledger: Ledger) -> None:
    async with resources(plan, ledger) as (plan, program, scheduler, store):
        last = plan.stages[-1]
        output.attach(last, scheduler, store)
        async with output.transaction(), scheduler.running(output.equip(program)):
            held: dict[int, Partitions] = {}  # each stage's output, until it has been read
            for stage in plan.stages:
                inputs = [(plan.stages[n], held.pop(n)) for n in stage.parents]
                for flow, phase in (
                    (stage.mapping, map_phase),
                    (stage.folding, partial(fold_phase, output)),
                    (stage.reducing, reduce_phase),
                ):
                    if flow is None:
                        continue
                    made = held[stage.number] = store.partitions(stage)
                    receive = output.take if flow.eager else made.accept
                    async with locating(stage):
                        await phase(stage, flow, inputs, scheduler, store, receive)
                    for _, read in inputs:
                        await read.release()
                    inputs = [(stage, made)]
                if (tally := ledger.tallies[stage.number]).failures.count:
                    await in_thread(check_some_succeeded, stage.step, tally, ledger.codec)
            if not last.eager:
                await output.deliver(held[last.number])
            if output.counts:
                _check_count(last, ledger.tallies[-1], output.delivered)
    _warn_of_rereading(plan, ledger.tallies)


def _check_count(stage: Stage, tally: Tally, delivered: int) -> None:
    counted = tally.keys if stage.step.keyed else tally.pairs
    if delivered != counted:
        raise Error(
            f"the job made {counted:,} results but delivered {delivered:,}. "
            "This is a fault in amr; please report it"
        )


def _warn_of_rereading(plan: Plan, tallies: list[Tally]) -> None:
    if stages := [stage for stage in plan.stages if tallies[stage.number].reread]:
        logging.getLogger("amr").warning(
            "The reducer %s looped over its values again after their end, and so found none. "
            "They can be read once; to keep them, write `values = list(values)`.",
            name_of(stages[0].step.reducer),
        )
