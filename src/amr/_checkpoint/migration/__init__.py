"""All knowledge of the older checkpoint formats: 1 (commit 8b58b93) and 2 (commit 4429a64).

An entry's name is a digest of the job that saved it, so only that job can find it. When it does,
the entry is converted, saved again in today's format, and deleted. What an older format did not
record is taken to be as it is then. A folder with nothing old in it runs none of this.

`folder` hands what it finds to `calls`, `splits` or `states`. `format1/` and `format2`
make the old names. `results` is apart: it opens a `Result` that an earlier release pickled.
"""
