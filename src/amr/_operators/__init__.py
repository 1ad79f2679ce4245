"""The work itself, as plain synchronous functions that know nothing of where they run. `execute`
takes a `Task` to the operator that maps, reduces, joins or writes, and gives back its `Outcome`.
"""
