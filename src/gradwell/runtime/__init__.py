"""What runs compiled kernels in this process: the cache, the loader, the call stub, threads and memory."""
