"""Python imports this as it starts, since `willfit watch` puts this folder first on PYTHONPATH.

Any Python of the job may read it, however old, so it uses no newer syntax.
"""

import os
import sys

try:
    import _willfit_hook

    _willfit_hook.install()
except Exception:  # the job matters more than its counters
    pass

# Step aside for the sitecustomize that this one hides. Python expects the ImportError if there is none.
sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
_alive = sys.modules.pop("sitecustomize")  # Python 2 empties a module that nothing refers to
__import__("sitecustomize")
