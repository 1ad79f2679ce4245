"""What a job did. `Stats` has the totals and a bounded history of tasks, from which the rest make
`explain()`, its advice, and the timeline as a picture or a trace.
"""
