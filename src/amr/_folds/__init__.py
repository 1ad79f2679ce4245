"""The built-in folds."""
