"""Other models for tables, at their defaults, each given the columns in the form that suits it."""

import numpy as np
import pandas as pd
from sklearn import compose, ensemble, linear_model, preprocessing
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline


def with_calendar(x: pd.DataFrame) -> pd.DataFrame:
    """Turn each date into a number, and add its weekday, its day of the year and its hour."""
    x = x.copy()
    for name in x.select_dtypes("datetime"):
        moments = x[name].dt
        x[f"{name} weekday"], x[f"{name} day"] = moments.day_of_week, moments.day_of_year
        x[f"{name} hour"] = moments.hour
        x[name] = (x[name] - pd.Timestamp(0)) / pd.Timedelta(days=1)
    return x


def text_columns(x: pd.DataFrame) -> list[str]:
    return list(x.select_dtypes(exclude=["number", "bool", "datetime"]))


def with_text(x: pd.DataFrame) -> pd.DataFrame:
    return with_calendar(x.assign(**{c: x[c].astype(str).fillna("?") for c in text_columns(x)}))


def with_categories(x: pd.DataFrame) -> pd.DataFrame:
    return with_calendar(x.astype(dict.fromkeys(text_columns(x), "category")))


def after(prepare, *steps):
    return make_pipeline(preprocessing.FunctionTransformer(prepare), *steps)


class CatBoost:
    """Not in a pipeline, as it lacks scikit-learn's tags."""

    def __init__(self, classifies: bool) -> None:
        import catboost

        kind = catboost.CatBoostClassifier if classifies else catboost.CatBoostRegressor
        self.model = kind(random_seed=0, verbose=0, allow_writing_files=False)

    def fit(self, x, y):
        self.model.fit(with_text(x), y, cat_features=text_columns(x))
        return self

    def predict(self, x):
        return self.model.predict(with_text(x))

    def predict_proba(self, x):
        return self.model.predict_proba(with_text(x))


def light_gbm(classifies: bool):
    import lightgbm

    kind = lightgbm.LGBMClassifier if classifies else lightgbm.LGBMRegressor
    return after(with_categories, kind(random_state=0, verbose=-1))


def hist_gradient_boosting(classifies: bool):
    kind = ensemble.HistGradientBoostingRegressor
    kind = ensemble.HistGradientBoostingClassifier if classifies else kind
    # It takes at most 255 labels in a column.
    labels = preprocessing.OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=255
    )
    columns = compose.make_column_transformer((labels, text_columns), remainder="passthrough")

    def as_categories(x: pd.DataFrame) -> pd.DataFrame:
        return x.astype({name: "category" for name in x if name.startswith("ordinalencoder")})

    model = after(as_categories, kind(random_state=0))
    return after(with_text, columns.set_output(transform="pandas"), model)


def linear(classifies: bool):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), preprocessing.StandardScaler())
    labels = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = compose.make_column_transformer((labels, text_columns), remainder=numbers)
    logistic = linear_model.LogisticRegression(max_iter=1000)
    return after(with_text, columns, logistic if classifies else linear_model.LinearRegression())


PEERS = {
    "CatBoost": CatBoost,
    "LightGBM": light_gbm,
    "HistGradientBoosting": hist_gradient_boosting,
    "linear": linear,
}
