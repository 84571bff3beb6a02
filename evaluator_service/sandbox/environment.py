"""The environment variables of a fork server, and so of its children."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from evaluator_service.sandbox import scratch
from evaluator_service.sandbox.confinement import Confinement

# An editable install may be found by an import hook, not through the path.
_OUR_FOLDER = str(Path(__file__).parents[2])
_ALWAYS_KEPT = ("LD_LIBRARY_PATH", "PYTHONHOME", "TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH")
_KEPT_FOR_THE_GPU = (
    *("PATH", "LIBRARY_PATH", "CPATH", "CC", "CXX", "TRITON_LIBCUDA_PATH"),
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_HOME", "CUDA_MODULE_LOADING"),
)
# Importing torch starts a thread otherwise, and a fork copies only the thread that calls it.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def server_environment(
    confinement: Confinement | None, folder: Path, extra: Mapping[str, str]
) -> dict[str, str]:
    if confinement is None:
        base = dict(os.environ)
    else:
        base = {"PATH": os.defpath, "LANG": "C.UTF-8", "USER": "sandbox"}
        # Inductor's pool of compilers would need to write to /dev/shm.
        base |= {"TORCHINDUCTOR_COMPILE_THREADS": "1"} if confinement.gpu else {"CUDA_VISIBLE_DEVICES": ""}
        kept = _ALWAYS_KEPT + _KEPT_FOR_THE_GPU if confinement.gpu else _ALWAYS_KEPT
        base |= {name: os.environ[name] for name in kept if name in os.environ}
    import_path = dict.fromkeys(str(Path(entry).resolve()) for entry in (*sys.path, _OUR_FOLDER))
    return {
        **base,
        **_ONE_THREAD,
        **scratch.variables_for(folder),
        "PYTHONPATH": os.pathsep.join(import_path),
        **extra,
    }
