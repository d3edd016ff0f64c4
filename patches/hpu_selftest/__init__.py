"""`hpu-patches selftest`: the installed vLLM, on any platform plugin, against transformers.

A *scene* is a model and the engine options to serve it with. Each of its *checks* asks that engine
some *questions*, and returns *evidence*. Another process, which has imported neither vLLM nor its
plugins, judges the evidence against the *reference*.
"""
