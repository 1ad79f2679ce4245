"""What every other package leans on: errors, checks of arguments, waits that leave nothing behind
when cancelled, and facts about the machine. Nothing here knows what a job is.
"""
