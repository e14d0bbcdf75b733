"""Starts Keras' backend with oneDNN. It must be imported before Keras is."""

import os

from detection.backend.startup import backend_name, start_backend
from detection.utils.parallel import core_count

# So small a network keeps one core busier than two. Hence each of two takes steps of its own, on the same variables
# and without a lock (Hogwild, Niu et al. 2011).
STEPS_AT_ONCE = 2 if backend_name() == "tensorflow" else 1
os.environ["TF_NUM_INTRAOP_THREADS"] = str(max(1, core_count() // STEPS_AT_ONCE))
start_backend(enable_onednn=True)
