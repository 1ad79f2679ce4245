"""What `import amr` offers."""

import amr

NAMES = """
    Agg Batch BudgetError
    Checkpoint Collect Corr Count CountDistinct DaskExecutor Distinct Error File First Fold
    InputError Job Last Live Located Max Mean Min ProcessPool Progress Quantile RateLimit Result
    Retry Source Stats Stdev Stream Sum TaskError TopK Tree Window
    by csv field files increment is_transient items join jsonl lines live log parquet run sql stream
    sync table write
"""


def test_the_public_names():
    assert amr.__all__ == NAMES.split()
    assert [name for name in sorted(vars(amr)) if not name.startswith("_")] == amr.__all__
