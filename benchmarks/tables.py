"""The estimators and the commands: held-out error and time, beside other models for tables."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss, mean_squared_error

from dualfit import DenseClassifier, DenseRegressor
from real_tables import HELD_OUT, TUNED_ON, RealTable
from table_peers import PEERS
from timing import figure, heading, race, row

HELD_ROWS = 1500  # folds are scored until so many have been held out
COVERAGE = 0.9


def ours(classifies: bool, **settings):
    return (DenseClassifier if classifies else DenseRegressor)(
        random_state=0, verbose=0, **settings
    )


def cross_validate(table: RealTable, makers: dict) -> tuple[dict, dict, list[float]]:
    """Return each model's RMSE or log loss, its CPU seconds a fit, and dualfit's coverages."""
    (x, y), found, covered = table.load(), {name: [] for name in makers}, []
    for seen, held in table.folds(y, HELD_ROWS):
        for name, make in makers.items():
            time.sleep(0.1)  # or the last model's threads would still be spinning
            started = time.process_time()
            model = make(table.classifies).fit(x.iloc[seen], y[seen])
            seconds, new = time.process_time() - started, x.iloc[held]
            if table.classifies:
                found[name].append((log_loss(y[held], model.predict_proba(new)), seconds))
                continue
            found[name].append((mean_squared_error(y[held], model.predict(new)), seconds))
            if name == "dualfit":
                low, high = model.predict_interval(new, COVERAGE).T
                inside = (low <= y[held]) & (y[held] <= high)
                covered.append(new.assign(prediction=model.predict(new), inside=inside))
    means = {name: np.mean(own, 0) for name, own in found.items()}
    errors = {name: own[0] ** (1 if table.classifies else 0.5) for name, own in means.items()}
    return errors, {name: own[1] for name, own in means.items()}, coverages(covered)


def coverages(folds: list[pd.DataFrame]) -> list[float]:
    """Return the overall one, and the least and the most in any quarter of any number."""
    if not folds:
        return []
    rows = pd.concat(folds)
    quarters = [
        rows["inside"].groupby(pd.qcut(rows[name], 4, duplicates="drop")).agg(["mean", "size"])
        for name in rows.select_dtypes("number")
    ]
    means = pd.concat(quarters).query(f"size >= {len(rows) / 8}")["mean"]
    return [rows["inside"].mean(), means.min(), means.max()]


def compare_on(title: str, tables: list[RealTable]) -> None:
    warnings.simplefilter("ignore")
    others = [name for name in PEERS if name != "CatBoost"]
    columns = ["dualfit", *others, "CPU seconds", "over CatBoost's", "coverage", "in quarters"]
    heading(f"{title}: error over CatBoost's", ["table", "rows", *columns])
    ratios = []
    with tempfile.TemporaryDirectory() as folder:  # so that compiling counts
        os.environ["DUALFIT_CACHE"] = folder
        for table in tables:
            errors, seconds, covered = cross_validate(table, {"dualfit": ours} | PEERS)
            own = [errors[name] / errors["CatBoost"] for name in ("dualfit", *others)]
            ratios.append([*own, seconds["dualfit"] / seconds["CatBoost"]])
            name = table.name + (" (classes)" if table.classifies else "")
            cells = [name, f"{len(table.load()[1]):,}", *(f"{value:.3f}" for value in own)]
            cells += [f"{seconds['dualfit']:.1f}", f"{ratios[-1][-1]:.2f}"]
            whole = [f"{value:.0%}" for value in covered]
            row([*cells, *([whole[0], " to ".join(whole[1:])] if whole else ["", ""])])
    del os.environ["DUALFIT_CACHE"]
    *means, cost = (statistics.geometric_mean(each) for each in np.transpose(ratios))
    row(
        [
            "geometric mean",
            "",
            *(f"**{mean:.3f}**" for mean in means),
            "",
            f"**{cost:.2f}**",
            "",
            "",
        ]
    )


def accuracy() -> None:
    compare_on("Tables that no default was chosen on", HELD_OUT)


def tuning() -> None:
    compare_on("Tables that the defaults were chosen on", TUNED_ON)


def lines() -> None:
    heading("Made-up linear tables: RMSE over linear regression's", ["rows", "columns", "ratio"])
    warnings.simplefilter("ignore")
    for rows, width in ((10, 2), (25, 4), (50, 20), (100, 5), (500, 12)):
        ratios = []
        for seed in range(10):
            x, y = datasets.make_regression(rows + 1000, width, noise=60, random_state=seed)
            models = (ours(False), LinearRegression())
            missed = (own.fit(x[:rows], y[:rows]).predict(x[rows:]) - y[rows:] for own in models)
            ratios.append(np.divide(*map(np.linalg.norm, missed)))
        row([str(rows), str(width), f"{statistics.geometric_mean(ratios):.3f}"])


MILLION = """
import time, numpy as np, pandas as pd, sklearn.datasets
x, y = sklearn.datasets.make_friedman1(1_050_000, 20, noise=0.5, random_state=0)
x = pd.DataFrame(x, copy=False).add_prefix("x")
{setup}
started = time.perf_counter()
model.fit(x[50_000:], y[50_000:])
print(time.perf_counter() - started, np.std(model.predict(x[:50_000]) - y[:50_000]))
"""


def million() -> None:
    heading("A million rows of 20 columns", ["model", "seconds", "RMSE", "peak MiB"])
    for name, setup in {
        "dualfit": "import dualfit; model = dualfit.DenseRegressor(random_state=0, verbose=0)",
        "CatBoost": "from catboost import CatBoostRegressor\n"
        "model = CatBoostRegressor(verbose=0, allow_writing_files=False)",
    }.items():
        code = REPORT_PEAK + MILLION.format(setup=setup)
        result = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
        seconds, error, _, peak, _ = result.stdout.split()
        row([name, figure(float(seconds)), figure(float(error)), f"{int(peak) / 1024:,.0f}"])


REPORT_PEAK = """
import atexit
atexit.register(lambda: print(*(line for line in open("/proc/self/status") if "VmHWM" in line)))
"""
PEER_FIT = """
import pickle, sys, pandas as pd
from sklearn.model_selection import train_test_split
from sklearn import compose, neural_network, pipeline, preprocessing
def scaled_mlp():
    scaler, mlp = preprocessing.StandardScaler(), neural_network.MLPRegressor(random_state=0)
    scaled = compose.TransformedTargetRegressor(mlp, transformer=scaler)
    return pipeline.make_pipeline(scaler, scaled)
x = pd.read_csv("table.csv"); y = x.pop("y")
a, b, c, d = train_test_split(x, y, test_size=0.2)
print(scaled_mlp().fit(a, c).score(b, d))
pickle.dump(scaled_mlp().fit(x, y), open("peer", "wb"))
"""
PEER_PREDICT = """
import pickle, pandas as pd
x = pd.read_csv("table.csv")
predicted = pickle.load(open("peer", "rb")).predict(x.drop(columns="y"))
x.assign(prediction=predicted).to_csv("theirs.csv", index=False)
"""


def commands() -> None:
    heading(
        "Commands on a CSV file of 20 inputs: seconds (peak MiB)",
        ["job", "pandas and MLP", "dualfit"],
    )
    peaks = {}

    def run(folder: str, code: str) -> None:
        arguments = [sys.executable, "-c", REPORT_PEAK + code]
        result = subprocess.run(arguments, cwd=folder, capture_output=True, check=True)
        peaks[code] = int(result.stdout.split()[-2]) / 1024

    def command(line: str) -> str:
        return f"import sys, dualfit.cli; sys.argv[1:] = {line.split()}; dualfit.cli.main()"

    for rows in (1000, 10**6):
        x, y = datasets.make_friedman1(rows, 20, noise=0.5, random_state=0)
        with tempfile.TemporaryDirectory() as folder:
            table = pd.DataFrame(x).add_prefix("x").assign(y=y)
            table.round(4).to_csv(Path(folder, "table.csv"), index=False)
            for job, theirs, line in (
                ("fit", PEER_FIT, "fit table.csv --target y -o model"),
                ("predict", PEER_PREDICT, "predict model table.csv -o ours.csv"),
            ):
                both = [theirs, command(line)]
                times = race({each: lambda each=each: run(folder, each) for each in both}, 3)
                row(
                    [
                        f"{job}, {rows:,} rows",
                        *(f"{figure(times[e])} ({peaks[e]:,.0f})" for e in both),
                    ]
                )
    random = np.random.default_rng(0)
    for shape in ((1000, 5000), (60_000, 785)):
        with tempfile.TemporaryDirectory() as folder:
            table = pd.DataFrame(random.integers(256, size=shape)).add_prefix("x")
            table.to_csv(Path(folder, "table.csv"), index=False)
            started, code = time.perf_counter(), command("fit table.csv --target 1 -o model")
            run(folder, code)
            cost = f"{figure(time.perf_counter() - started)} ({peaks[code]:,.0f})"
            row([f"fit, {shape[0]:,} rows of {shape[1]:,} columns", "-", cost])
    with tempfile.TemporaryDirectory() as folder:
        (seconds,) = race({"help": lambda: run(folder, command("--help"))}).values()
    row(["--help", "-", figure(seconds)])
