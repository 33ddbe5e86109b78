"""Gradwell's version, and those of the GPU toolkits that it needs: none."""

from gradwell import __version__ as __version__

cuda: str | None = None
hip: str | None = None
xpu: str | None = None
git_version: str | None = None
debug = False
