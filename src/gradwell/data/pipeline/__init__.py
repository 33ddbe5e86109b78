"""`gw.data.Dataset`: lazy pipelines with the meaning of `tf.data`.

A `Dataset` (`dataset`) is a tree of stages (`stage`). An `iterator` opens a cursor on each, and a cursor can
save its place. What flows between them is described in `elements`, and `runs` has where random numbers come
from. The other files hold the stages, a family each.

Saved states name each stage by its `describe()` and hold its cursor's `state()`. So those two, the tree that
a chain of calls builds, and the way that seeds are derived are all parts of a file format.
"""
