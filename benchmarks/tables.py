"""The estimators and the commands: held-out error and time, beside scikit-learn's models.

The public tables are not part of this project. Put them in the folder that DUALFIT_TABLES names;
docs/tables.md lists them.
"""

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
from sklearn import compose, datasets, ensemble, linear_model, neural_network, preprocessing
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline

from dualfit import DenseClassifier, DenseRegressor
from timing import figure, heading, race, row

PUBLIC = {  # the target's place, columns to drop, and how to read the file
    "ENB2012_data.csv": (8, ["Y2"], {}),
    "abalone.data": (8, [], {"header": None}),
    "airfoil_self_noise.dat": (5, [], {"header": None, "sep": "\t"}),
    "auto-mpg.data": (0, [8], {"header": None, "sep": r"\s+", "na_values": "?"}),
    "concrete.csv": (8, [], {}),
    "penguins.csv": (5, [], {}),
    "winequality-red.csv": (11, [], {"sep": ";"}),
}


def public_tables():
    folder = Path(os.environ.get("DUALFIT_TABLES", "tables"))
    for name, (place, dropped, options) in PUBLIC.items():
        if (folder / name).exists():
            table = pd.read_csv(folder / name, **options).drop_duplicates()
            target = table.columns[place]
            table = table.dropna(subset=[target])
            yield name, table.drop(columns=[target, *dropped]), table[target].to_numpy(float)


def made_up_tables():
    random = np.random.default_rng(1)
    skewed, few, wide = (
        random.lognormal(0, 1.3, (400, 5)),
        random.normal(size=(50, 8)),
        random.normal(size=(300, 30)),
    )
    yield "diabetes", *datasets.load_diabetes(return_X_y=True)
    yield "Friedman 1, 20,000 rows", *datasets.make_friedman1(20_000, noise=0.5, random_state=1)
    yield "skewed inputs, a line", skewed, skewed.sum(1) + random.normal(size=400)
    yield "skewed target", wide[:, :4], np.exp(wide[:, 0] + random.normal(0, 0.5, 300))
    yield "50 noisy rows", few, few[:, :2].sum(1) + random.normal(size=50)
    yield "nearly all noise", wide, wide[:, 0] / 3 + random.normal(size=300)


def prepared(model):
    numbers = make_pipeline(SimpleImputer(), preprocessing.StandardScaler())
    words = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    select = compose.make_column_selector
    columns = (numbers, select(dtype_include="number")), (words, select(dtype_exclude="number"))
    return make_pipeline(compose.make_column_transformer(*columns), model)


def scaled_mlp():
    mlp = neural_network.MLPRegressor(random_state=0)
    return prepared(
        compose.TransformedTargetRegressor(mlp, transformer=preprocessing.StandardScaler())
    )


REGRESSORS = {
    "dualfit": lambda: DenseRegressor(random_state=0, verbose=0),
    "MLP": scaled_mlp,
    "boosting": lambda: prepared(ensemble.HistGradientBoostingRegressor(random_state=0)),
    "linear": lambda: prepared(linear_model.LinearRegression()),
}
CLASSIFIERS = {
    "dualfit": lambda: DenseClassifier(random_state=0, verbose=0),
    "MLP": lambda: prepared(neural_network.MLPClassifier(random_state=0)),
    "boosting": lambda: prepared(ensemble.HistGradientBoostingClassifier(random_state=0)),
    "linear": lambda: prepared(linear_model.LogisticRegression()),
}


def cross_validate(makers: dict, x, y) -> tuple[dict, dict]:
    """Return each model's RMSE or log loss over 3 rounds of 5 folds, and its seconds a fit."""
    x, classifies = pd.DataFrame(x).rename(columns=str), makers is CLASSIFIERS
    errors, seconds = ({name: [] for name in makers} for _ in range(2))
    for seed in range(10, 13 if len(y) < 10_000 else 11):
        splitter = (StratifiedKFold if classifies else KFold)(5, shuffle=True, random_state=seed)
        for seen, held in splitter.split(x, y):
            for name, make in makers.items():
                time.sleep(0.1)  # or the last model's threads would still be spinning
                started = time.perf_counter()
                model = make().fit(x.iloc[seen], y[seen])
                seconds[name].append(time.perf_counter() - started)
                if classifies:
                    errors[name].append(log_loss(y[held], model.predict_proba(x.iloc[held])))
                else:
                    errors[name].append(np.mean((model.predict(x.iloc[held]) - y[held]) ** 2))
    power = 1 if classifies else 0.5
    return {n: np.mean(e) ** power for n, e in errors.items()}, {
        n: np.median(s) for n, s in seconds.items()
    }


def accuracy() -> None:
    warnings.simplefilter("ignore")
    names = ("iris", "wine", "breast_cancer", "digits")
    bundled = [(name, *getattr(datasets, f"load_{name}")(return_X_y=True)) for name in names]
    for title, makers, tables in (
        ("Public tables: RMSE", REGRESSORS, list(public_tables())),
        ("Small, noisy, skewed and large tables: RMSE", REGRESSORS, list(made_up_tables())),
        ("scikit-learn's classification sets: log loss", CLASSIFIERS, bundled),
    ):
        if not tables:
            print(f"\n{title}: left out, as DUALFIT_TABLES names no folder that holds them.")
            continue
        peers = list(makers)[1:]
        heading(
            title, ["table", "dualfit", *(f"over {n}" for n in peers), "seconds", "MLP's seconds"]
        )
        ratios, times = [], []
        for name, x, y in tables:
            errors, seconds = cross_validate(makers, x, y)
            ratios.append([errors["dualfit"] / errors[peer] for peer in peers])
            times.append([seconds["dualfit"], seconds["MLP"]])
            row([name, figure(errors["dualfit"]), *(f"{v:.2f}" for v in ratios[-1] + times[-1])])
        means = (f"**{statistics.geometric_mean(each):.3f}**" for each in np.transpose(ratios))
        row(
            [
                "geometric mean; total",
                "",
                *means,
                *(f"**{total:.2f}**" for total in np.sum(times, 0)),
            ]
        )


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

    def ours(line: str) -> str:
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
                both = [theirs, ours(line)]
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
            started, code = time.perf_counter(), ours("fit table.csv --target 1 -o model")
            run(folder, code)
            cost = f"{figure(time.perf_counter() - started)} ({peaks[code]:,.0f})"
            row([f"fit, {shape[0]:,} rows of {shape[1]:,} columns", "-", cost])
    with tempfile.TemporaryDirectory() as folder:
        (seconds,) = race({"help": lambda: run(folder, ours("--help"))}).values()
    row(["--help", "-", figure(seconds)])
