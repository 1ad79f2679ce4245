"""What a job is: its description, options, folds, stats and errors. Nothing here does I/O."""
