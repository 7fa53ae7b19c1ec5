"""The worker process and its task queue. `server` runs in the child process, and must not import `slicer`."""
