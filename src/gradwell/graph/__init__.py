"""Capture, control flow, fusion, the memory plan and `Session`.

A call of a captured function goes `function` -> `cache` -> `guards` -> `runner` -> `program`. If no graph
serves it, `capture` first traces one, and `passes` optimises it. Start with `ir`. docs/architecture.md has
the order for the rest. These words recur:

    buffer, memory  a value that never changes, and the place that a chain of writes shares (`ir`)
    cell            which buffer a traced storage holds now (`scopes`)
    shadow, twin    the record of an outside tensor, and the traced tensor that acts for it (`shadows`)
    register        a number that is known only while the graph runs (`symbols`)
    pin             to take a number's value in this call, which limits the graph to it (`assumptions`)
    loose float     one that has changed between calls, and so is an input of the graph (`cache`)
    nest            tuples, lists, dicts and plain objects, around leaves (`nests`)
    refusal         a `CaptureError` (`errors`); in `passes`, the reason for a fusion that wasn't made
"""
