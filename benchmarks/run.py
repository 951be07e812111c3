"""Times dualfit beside its peers, and prints Markdown tables.

python benchmarks/run.py              every table
python benchmarks/run.py fits gpu     some of them
"""

import importlib
import importlib.metadata
import os
import platform
import sys

TABLES = {
    "training": ("fits", "peers", "products", "extras", "shapes", "many"),
    "gpu": ("gpu", "crossover"),
    "families": ("layers", "batches"),
    "calls": ("steps", "predictions", "interfaces", "porting"),
    "resnet": ("resnet",),
    "processes": ("first_fits", "memory"),
    "tables": ("accuracy", "tuning", "lines", "million", "commands"),
}


def main() -> None:
    sys.stdout.reconfigure(line_buffering=True)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    homes = {name: module for module, names in TABLES.items() for name in names}
    if unknown := set(sys.argv[1:]) - homes.keys():
        sys.exit(f"No table is called {', '.join(unknown)}. Choose from {', '.join(homes)}.")
    wanted = {"torch", "tensorflow", "keras", "scikit-learn", "skorch", "numpy"}
    wanted |= {"jax", "optax", "llvmlite", "catboost", "lightgbm"}
    found = sorted(
        f"{d.name} {d.version}" for d in importlib.metadata.distributions() if d.name in wanted
    )
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores; {', '.join(found)}")
    for name in sys.argv[1:] or homes:
        getattr(importlib.import_module(homes[name]), name)()


if __name__ == "__main__":
    main()
