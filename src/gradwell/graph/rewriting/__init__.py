"""Rewrites a user's function so that its control flow on tensor values becomes graph nodes.

Each block of the function becomes a small function that shares its variables, and each `if` or loop becomes
a call that takes those blocks. With a Python condition the call runs one block, as Python would. With a
tensor it hands them to `graph.control`.

    if x.sum() > 0:          def then(): nonlocal y; y = converted(f)(x)
        y = f(x)             def otherwise(): nonlocal y; y = -x
    else:                    choose(frame, truth(x.sum() > 0), then, otherwise, live={"y"})()
        y = -x

To read in order: `conversion`, `scopes`, `liveness` and `syntax` make the new function. It runs on `exits`,
`python_state`, `frames`, `branches`, `conditions`, `sequences`, `loops`, `graph_loops` and `builtin_forms`.
"""

from gradwell.graph.rewriting.conversion import converted

__all__ = ["converted"]
