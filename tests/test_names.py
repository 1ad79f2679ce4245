"""What `import amr` offers."""

import amr


def test_the_public_names():
    assert " ".join(amr.__all__) == (
        "Checkpoint Collect Count DaskExecutor Distinct Error File Fold InputError Job Live "
        "Located Max Mean Min ProcessPool Progress RateLimit Result Retry Source Stats Stream "
        "Sum TaskError TopK by csv files increment items join jsonl lines live run stream write"
    )
    assert [name for name in sorted(vars(amr)) if not name.startswith("_")] == amr.__all__
