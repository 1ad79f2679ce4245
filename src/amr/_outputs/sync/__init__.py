"""Keeping a target equal to a job's rows.

A target has a digest of each row that was written to it (`replica.py`): a table in its own database
(`sql.py`), and any other object in the checkpoint (`objects.py`). `syncer.py` compares the job's
rows with these in a scratch database (`diff.py`), and only then writes those that differ.
A table's cells are compared too, since someone may have edited them (`edits.py`).
`outputs.py` says when: at the job's end or, over followed input, as results come.
"""
