"""Ranking the retrieved sessions.

`ranker` runs a search: `features` aggregates passages into measures, `signals` maps those to [0, 1],
`weights` combines them into a score, and `snippets` highlights the matches. `classic` is the baseline.
"""
