"""The kernel compiler: Python source -> kernel IR -> passes -> LLVM. It knows nothing of tensors.

Reading order: `language.py`, `ir.py`, `frontend/`, `passes/`, `backend/`. `pipeline.py` joins them.
"""
