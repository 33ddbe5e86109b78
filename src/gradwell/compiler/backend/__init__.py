"""The back end: scheduled, vectorised kernel IR becomes LLVM text, and that becomes an object file."""
