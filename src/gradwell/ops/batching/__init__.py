"""`vmap`. Read `core/examples.py` first, and then:

    mapping.py     the public function: arguments in, results out
    level.py       the interceptor, which runs each operation once for all examples
    calls.py       what a batching rule is given, and the loop that serves where there is no rule
    rules.py       the rules, by family; the files named `*_rules.py` have more
    unsharing.py   how a tensor that all examples share comes to have a value for each

There are two autograd graphs. One joins the tensors that stand for examples, and serves gradients that are
taken inside `vmap`. The other joins the whole batches, and serves those taken outside.
"""
