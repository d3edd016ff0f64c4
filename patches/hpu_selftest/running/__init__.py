"""The processes of a run.

The command line starts the *supervisor*, which builds models and judges evidence. Before it
computes anything, the supervisor forks the *launcher*, which imports vLLM once. The launcher forks
a process for each engine, and ends it if it hangs.
"""
