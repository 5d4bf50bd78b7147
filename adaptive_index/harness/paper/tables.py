"""The paper's experiments. Each returns its table with the published numbers beside the measured ones."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from adaptive_index.harness.paper import protocol
from adaptive_index.harness.paper.protocol import fitted, run, speedups
from adaptive_index.harness.paper.published import beside
from adaptive_index.harness.paper.scan import SEED, draw, reading_orders, scan

SCALED_TWICE = (
    "The paper's code scales the query a second time when it picks the order. "
    "'measured' repeats that mistake; 'corrected' is the method as the paper describes it."
)
UNSCALED_PCA = (
    "The paper counts components without scaling the columns, so one component suffices in every isotropic case. "
    "'corrected' standardises them first, as the paper does for the other predictors, and the sign turns."
)
AGGREGATE = "The mean over all four k, although it closes the table for k = 10, whose own mean is {:.2f}."


def published_tables() -> Iterator[tuple[str, pd.DataFrame]]:
    cells, cases = main_cells(), padding_cases()
    yield "main", main(cells)
    yield "all_k", beside("all_k", cells.pivot(index="data", columns="k", values="speedup").add_prefix("k="))
    yield "sample_size", sample_size()
    yield "dimensionality", dimensionality()
    yield "scalability", scalability()
    yield "padding", padding(cases)
    yield "predictors", predictors(cases)
    yield "regression", beside("regression", pd.DataFrame([fit_law(cases)], index=["sqrt_rho"]))


def recall(rows: np.ndarray, queries: np.ndarray, ids: np.ndarray) -> float:
    """The share of the answers that are as near as the true k-th neighbour, so that ties are no misses."""
    distances = cdist(queries, rows, "sqeuclidean")
    kth = np.partition(distances, ids.shape[1] - 1)[:, [ids.shape[1] - 1]]
    float32_rounding = 1 + 1e-5
    return np.mean((ids >= 0) & (np.take_along_axis(distances, ids, axis=1) <= kth * float32_rounding))


def main_cells() -> pd.DataFrame:
    cells = []
    for name, rows in protocol.scaled_sets().items():
        queries, ordering = protocol.standard_queries(rows), fitted(rows)
        for k in (5, 10, 20, 50):
            found = run(rows, queries, ordering, k)
            results = speedups(rows, found).mean(), recall(rows, queries, found.ids), int(found.counts.mean())
            cells.append((name, k, *rows.shape, *results, rows.size))
    return pd.DataFrame(cells, columns=["data", "k", "rows", "d", "speedup", "recall", "count", "full_count"])


def main(cells: pd.DataFrame) -> pd.DataFrame:
    measured = cells[cells["k"] == protocol.K].set_index("data")
    aggregate = cells[["speedup", "recall"]].mean().to_frame("Aggregate").T
    table = beside("main", pd.concat([measured, aggregate]))
    mislabelled = (table["data"] == "Aggregate") & (table["quantity"] == "speedup")
    table["note"] = np.where(mislabelled, AGGREGATE.format(measured["speedup"].mean()), "")
    return table


def summary(values: np.ndarray) -> dict[str, float]:
    return {"mean": values.mean(), "std": values.std(), "min": values.min(), "max": values.max()}


def sample_size() -> pd.DataFrame:
    rows = protocol.scaled(protocol.raw_sets()["Digits"])
    measured = {
        size: summary(speedups(rows, run(rows, draw(rows, 50), fitted(rows, sample_size=size))))
        for size in (20, 50, 100, 200, 500)
    }
    return beside("sample_size", pd.DataFrame(measured).T)


def dimensionality() -> pd.DataFrame:
    stream = np.random.RandomState(SEED)
    mistaken, corrected = {}, {}
    for d in (10, 20, 50, 100, 200):
        normal = stream.randn(1000, d).astype(np.float32)
        normal /= np.abs(normal).max()
        rows = protocol.scaled_like(normal, normal)
        queries, ordering = draw(rows, 50, stream), fitted(rows)
        poor_orders = reading_orders(ordering, protocol.scaled_like(normal, queries))
        mistaken[d] = summary(speedups(rows, scan(rows, queries, poor_orders, protocol.K)))
        corrected[d] = summary(speedups(rows, run(rows, queries, ordering)))
    table = beside("dimensionality", pd.DataFrame(mistaken).T)
    return table.assign(corrected=beside("dimensionality", pd.DataFrame(corrected).T)["measured"], note=SCALED_TWICE)


def scalability() -> pd.DataFrame:
    rows = protocol.scaled(protocol.raw_sets()["Digits"])
    stream, ordering = np.random.RandomState(SEED), fitted(rows)
    measured = pd.DataFrame(index=[10, 50, 100, 200, 500])
    measured["full_count"] = measured.index * rows.size
    measured["count"] = [run(rows, draw(rows, queries, stream), ordering).counts.sum() for queries in measured.index]
    return beside("scalability", measured.assign(speedup=measured["full_count"] / measured["count"]))


def components_95(rows: np.ndarray) -> int:
    return PCA(0.95, svd_solver="full").fit(rows).n_components_


def padding_cases() -> pd.DataFrame:
    cases = []
    for kind in protocol.PADDING_KINDS:
        for columns in protocol.PADDING_COLUMNS:
            raw = protocol.padded(protocol.raw_sets()["Breast Cancer"], kind, columns)
            spectrum = np.linalg.eigvalsh(np.corrcoef(raw, rowvar=False))
            participation_ratio = spectrum.sum() ** 2 / (spectrum**2).sum()
            cases.append(
                {
                    "kind": kind,
                    "d": raw.shape[1],
                    "speedup": protocol.padding_speedup(raw),
                    "rho": protocol.rho(raw),
                    "participation_ratio": participation_ratio,
                    "participation_ratio_over_d": participation_ratio / raw.shape[1],
                    "components_95": components_95(raw),
                    "components_95_standardised": components_95(StandardScaler().fit_transform(raw)),
                }
            )
    return pd.DataFrame(cases)


def padding(cases: pd.DataFrame) -> pd.DataFrame:
    measured = cases.pivot(index="d", columns="kind", values=["rho", "speedup"])
    measured.columns = [f"{kind}_{quantity}" for quantity, kind in measured.columns]
    return beside("padding", measured)


def predictors(cases: pd.DataFrame) -> pd.DataFrame:
    candidates = cases.drop(columns=["kind", "d", "speedup"])
    measured = pd.DataFrame(
        {name: tuple(stats.pearsonr(values, cases["speedup"])) for name, values in candidates.items()}, index=["r", "p"]
    ).T
    table = beside("predictors", measured)
    mistaken = table["predictor"] == "components_95"
    table["corrected"] = table["quantity"].map(measured.loc["components_95_standardised"]).where(mistaken)
    table["note"] = np.where(mistaken, UNSCALED_PCA, "")
    return table


def fit_law(cases: pd.DataFrame) -> dict[str, float]:
    """Fit the speedup to the square root of the mean absolute correlation."""
    fit = stats.linregress(np.sqrt(cases["rho"]), cases["speedup"])
    return {"slope": fit.slope, "intercept": fit.intercept, "r_squared": fit.rvalue**2, "p": fit.pvalue}
