"""What a function can reach, as digests that stay the same for as long as it does.

`reach` follows the names in a function's `bytecode`, `anatomy` takes each object apart, and
`digests` hashes the graph. The user's code counts by content, a library's by name (`origins`), and
amr's own by its options (`ours`).
"""
