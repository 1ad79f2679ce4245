from amr._engine.scheduler import task_over

__all__ = ["task_over"]
