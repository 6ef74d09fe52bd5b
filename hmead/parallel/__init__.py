"""Parallel execution: the thread pool, the job scheduler, and process and Dask executors."""
