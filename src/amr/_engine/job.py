"""A job from start to end."""

import logging

from amr._base.errors import Error
from amr._base.functions import name_of
from amr._base.waits import in_thread, task_group
from amr._engine.locating import locating
from amr._engine.output import Output
from amr._engine.partitions import Partitions, Receiver, Store
from amr._engine.phases import Inputs, fold_phase, map_phase, reduce_phase
from amr._engine.pipe import Pipe
from amr._engine.resources import resources
from amr._engine.scheduler import Scheduler
from amr._observers.ledger import Ledger
from amr._operators.policy import check_some_succeeded
from amr._operators.tally import Tally
from amr._plan import Plan, Stage


async def run_job(plan: Plan, output: Output, ledger: Ledger) -> None:
    """All stages run at once, each as far as its input and the room in its output let it."""
    async with resources(plan, ledger) as held:
        stages, store, last = held.plan.stages, held.store, held.plan.stages[-1]
        output.attach(held.schedulers[-1], store)
        async with output.transaction(), held.running(output.equip):
            results = store.partitions(last)
            made = [Pipe() if it.piped else store.partitions(it) for it in stages[:-1]] + [results]
            async with task_group() as group:
                for stage, scheduler, into in zip(stages, held.schedulers, made, strict=True):
                    inputs = [(stages[n], made[n]) for n in stage.parents]
                    receive = output.receiver(results) if stage is last else into.accept
                    receive = store.passing_to(held.plan.reader_of(stage), stage, receive)
                    running = _run_stage(scheduler, inputs, into, receive, store, output)
                    group.create_task(running)
            if not last.eager:
                await output.deliver(results)
            if output.counts:
                _check_count(last, ledger.tallies[-1], output.delivered)
    _warn_of_rereading(plan, ledger.tallies)


async def _run_stage(
    scheduler: Scheduler,
    inputs: Inputs,
    into: Partitions | Pipe,
    receive: Receiver,
    store: Store,
    output: Output,
) -> None:
    """Its last phase gives runs to `receive`. `into` is what the next stage reads."""
    for _, read in inputs:
        await read.readable.wait()
    if isinstance(into, Pipe):
        into.open([read for _, read in inputs])
    async with locating(stage := scheduler.stage):
        if stage.mapping and stage.reducing:
            mapped = store.partitions(stage)
            await map_phase(scheduler, inputs, store, output, mapped.accept)
            await _release(inputs)
            inputs = [(stage, mapped)]
        if stage.reducing:
            await reduce_phase(scheduler, stage.reducing, inputs, store, receive)
        elif stage.folding:
            await fold_phase(scheduler, inputs, store, output, receive)
        elif stage.mapping:
            await map_phase(scheduler, inputs, store, output, receive)
    await _release(inputs)
    if (tally := scheduler.tally).failures.count:
        await in_thread(check_some_succeeded, stage.step, tally, store.codec)
    into.close()


async def _release(inputs: Inputs) -> None:
    for _, read in inputs:
        await read.release()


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
