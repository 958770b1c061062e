#!/usr/bin/env python3
"""Compares the model that `ferry train` saves by default with scikit-learn's linear model and MLP.

    scripts/peers/compare_tables.py [--seeds N] [--ferry PROGRAM] [TABLE...]

Needs scikit-learn and pandas. For each seed, a fifth of a table's rows is put aside, and all three
are scored on those: by accuracy, or by R2 for a regression. ferry is given the other rows with only
the label's name, so it holds some of them out as well. It fails if ferry's mean score is over 0.03
below the better of the other two.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

MARGIN = 0.03
LABEL = "target"


def mixed(has_classes: bool) -> pd.DataFrame:
    """2,000 orders with numbers, categories and a date. A tenth of the inputs' cells is empty."""
    random, rows = np.random.default_rng(0), 2000
    days, shop = random.integers(0, 1500, rows), random.integers(0, 12, rows)
    table = pd.DataFrame(
        {
            "weight": random.lognormal(0, 0.5, rows).round(2),
            "distance": random.uniform(1, 90, rows).round(1),
            "noise": random.normal(size=rows).round(3),
            "shop": [f"shop {chr(65 + i)}" for i in shop],
            "speed": random.choice(["slow", "usual", "fast"], rows),
            "sent": np.datetime64("2020-01-01") + days,
        }
    )
    cost = (
        table["weight"]
        + table["distance"] / 40 * np.where(table["speed"] == "fast", 1.5, 1)
        + random.normal(size=12)[shop] / 2
        + days / 1000
        + random.normal(size=rows) / 2
    )
    table = table.mask(random.random(table.shape) < 0.1)
    table[LABEL] = pd.qcut(cost, 3, ["low", "middle", "high"]) if has_classes else cost.round(3)
    return table


TABLES: dict[str, Callable[[], pd.DataFrame]] = {
    "diabetes": lambda: datasets.load_diabetes(as_frame=True).frame,
    "wine": lambda: datasets.load_wine(as_frame=True).frame,
    "cancer": lambda: datasets.load_breast_cancer(as_frame=True).frame,
    "digits": lambda: datasets.load_digits(as_frame=True).frame,
    "mixed-classes": lambda: mixed(True),
    "mixed-numbers": lambda: mixed(False),
}


def score_of_peer(model: Any, train: pd.DataFrame, test: pd.DataFrame) -> float:
    """Numbers, dates and a regression's targets are standardised, and gaps filled and marked."""

    def inputs(table: pd.DataFrame) -> pd.DataFrame:
        dates = table.select_dtypes("datetime").apply(lambda d: (d - pd.Timestamp(0)).dt.days)
        return table.assign(**dates).drop(columns=LABEL)

    def targets(table: pd.DataFrame) -> pd.Series:
        y = table[LABEL]
        return (y - train[LABEL].mean()) / train[LABEL].std() if y.dtype == float else y

    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    features = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    fitted = make_pipeline(features, model).fit(inputs(train), targets(train))
    return float(fitted.score(inputs(test), targets(test)))


def score_of_ferry(program: str, train: pd.DataFrame, test: pd.DataFrame, seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:

        def ferry(*arguments: str) -> Any:
            command = [program, *arguments, "--device", "cpu", "--json"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            return json.loads(done.stdout) if done.returncode == 0 else sys.exit(done.stderr)

        train.to_csv(Path(folder, "train.csv"), index=False)
        test.to_csv(Path(folder, "new.csv"), index=False)
        ferry("train", "train.csv", "--label", LABEL, "--seed", str(seed), "--out", "run")
        score = ferry("evaluate", "run", "new.csv")
        return float(score.get("r2", score["accuracy"]))


def scores(program: str, table: pd.DataFrame, seed: int) -> list[float]:
    is_regression = table[LABEL].dtype == float
    strata = None if is_regression else table[LABEL]
    train, test = train_test_split(table, test_size=0.2, random_state=seed, stratify=strata)
    linear = Ridge() if is_regression else LogisticRegression(max_iter=1000)
    mlp = (MLPRegressor if is_regression else MLPClassifier)(random_state=seed)
    peers = [score_of_peer(model, train, test) for model in (linear, mlp)]
    return [score_of_ferry(program, train, test, seed), *peers]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--ferry", default=str(Path(__file__).parents[2] / "build/bin/ferry"))
    options = parser.parse_args()
    program = str(Path(options.ferry).resolve())
    warnings.simplefilter("ignore")
    print(f"{'':14}  ferry linear    MLP")
    passes = True
    for name in options.tables:
        table = TABLES[name]()
        each = [scores(program, table, seed) for seed in range(options.seeds)]
        ours, linear, mlp = np.mean(each, axis=0)
        is_close = ours >= max(linear, mlp) - MARGIN
        print(f"{name:14} {ours:6.3f} {linear:6.3f} {mlp:6.3f}{'' if is_close else '  FAILS'}")
        passes &= is_close
    sys.exit(0 if passes else 1)


if __name__ == "__main__":
    main()
