"""The calling convention of every kernel, whoever calls it.

    int32 kernel(Context *context, int64 *arguments)

`arguments` has one 8-byte slot for each parameter: an integer or an address as int64, a float as float64.
The result is a `Status`. A kernel names no outside symbol: what it needs of its host, it finds in the
context, which may go on with fields of the host's own.

    int32 parallel_for(context, task, void *captured, int64 count, int64 cycles_each)
        Calls `int32 task(context, captured, int64 begin, int64 end)` on ranges that cover 0 to `count`,
        from any threads, each with a context of its own. Returns the first status that isn't OK.
    void *allocate(context, int64 bytes)
        Scratch with 64-byte alignment, or null.
    void release(context, void *scratch)
        Gives back that scratch and all that was allocated after it. After a failure the host does this.
    int32 poll(context)
        Not OK if the call has been cancelled.
    int32 print(context, char *template, int64 bytes, int64 *values, int64 count)
        Shows what `messages.py` makes of a UTF-8 template and its values. Not OK if that has failed.
    int64 threads
    int64 error[5]
        After CHECK_FAILED: the number of the failed check, and the values for its message.
"""

from enum import IntEnum

from gradwell.compiler.verifier import MAX_CHECK_VALUES


class Status(IntEnum):
    OK = 0
    CHECK_FAILED = 1
    CANCELLED = 2
    OUT_OF_MEMORY = 3


ERROR_RECORD = f"[{1 + MAX_CHECK_VALUES} x i64]"

# Each field of the context, in order, with its LLVM type.
CONTEXT_FIELDS = {
    "parallel_for": "ptr",
    "allocate": "ptr",
    "release": "ptr",
    "poll": "ptr",
    "print": "ptr",
    "threads": "i64",
    "error": ERROR_RECORD,
}
