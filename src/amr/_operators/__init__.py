"""The work itself, as plain synchronous functions that know nothing of where they run."""
