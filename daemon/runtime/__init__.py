"""The runtime is what a process has one of: the worker thread, the scheduler and the queues."""
