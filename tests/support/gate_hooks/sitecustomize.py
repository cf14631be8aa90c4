"""Gates every generator, even one that `delta run` starts. Python imports this at start-up."""

import sys

if "delta.generator" in sys.orig_argv:
    import gate_hooks

    gate_hooks.hold_generator()
