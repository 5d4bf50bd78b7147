"""The numbers that the paper prints, mistakes included, and how close a reproduction must come to them.

Source: Aldayyeni, "Enhanced Experiments for Query-Adaptive Coordinate Ordering for Exact k-NN Search" (2026).
"""

from io import StringIO

import pandas as pd

# Each table's first column names the case. Values stay text, since their printed digits set the tolerance.
_TABLES = {
    "main": """
        data,rows,d,speedup,recall,count,full_count
        Digits,1797,64,5.99,1,19914,115008
        Iris,150,4,1.64,1,386,600
        Wine,178,13,2.01,1,1260,2314
        Breast Cancer,569,30,3.32,1,5346,17070
        Diabetes,442,10,2.99,1,1486,4420
        Medium,15000,50,3.27,1,232109,750000
        HighDim,10000,100,2.33,1,430635,1000000
        Aggregate,,,2.84,1,,
    """,
    "all_k": """
        data,k=5,k=10,k=20,k=50
        Digits,7.87,5.99,4.48,3.01
        Iris,1.81,1.64,1.54,1.30
        Wine,2.36,2.01,1.74,1.44
        Breast Cancer,4.22,3.32,2.62,1.90
        Diabetes,3.57,2.99,2.50,1.86
        Medium,3.68,3.27,2.92,2.51
        HighDim,2.54,2.33,2.15,1.91
    """,
    "sample_size": """
        sample,mean,std,min,max
        20,5.97,1.15,3.61,8.23
        50,6.08,1.17,3.70,8.52
        100,6.11,1.19,3.73,8.54
        200,6.13,1.18,3.77,8.53
        500,6.15,1.18,3.79,8.56
    """,
    "dimensionality": """
        d,mean,std
        10,2.09,0.41
        20,1.74,0.31
        50,1.32,0.09
        100,1.18,0.05
        200,1.09,0.02
    """,
    "scalability": """
        queries,full_count,count,speedup
        10,1150080,208527,5.52
        50,5750400,972597,5.91
        100,11500800,2050360,5.61
        200,23001600,3990800,5.76
        500,57504000,10018949,5.74
    """,
    "padding": """
        d,isotropic_rho,isotropic_speedup,correlated_rho,correlated_speedup
        30,0.3949,3.508,0.3949,3.508
        50,0.1628,2.573,0.4088,3.522
        80,0.0829,2.052,0.3786,3.403
        120,0.0552,1.749,0.3633,3.395
        160,0.0454,1.572,0.3553,3.406
        200,0.0409,1.496,0.3547,3.402
    """,
    "predictors": """
        predictor,r,p
        rho,0.9897,9.01e-10
        participation_ratio_over_d,-0.9597,7.78e-7
        participation_ratio,-0.8976,7.46e-5
        components_95,0.6463,2.31e-2
    """,
    "regression": """
        fit,slope,intercept,r_squared,p
        sqrt_rho,4.5506,0.6572,0.9960,2.43e-13
    """,
}


def printed(table: str) -> pd.DataFrame:
    cells = pd.read_csv(StringIO(_TABLES[table].strip()), dtype=str, skipinitialspace=True)
    return cells.set_index(cells.columns[0])  # with `index_col`, pandas 2 makes numbers of the cases despite `dtype`


def tolerance(value: str) -> float:
    """A little over the rounding of the last printed digit. Counts also move with how a sort breaks equal scores."""
    if "e" in value:
        return 0.01 * float(value)
    decimals = len(value.partition(".")[2])
    return {0: 1e-4 * float(value), 2: 0.006}.get(decimals, 10.0**-decimals)


def beside(table: str, measured: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each printed number, with the measured one and whether they agree."""
    published = printed(table)
    measured = measured.rename(index=str)
    rows = []
    for (case, quantity), text in published.stack().dropna().items():
        value = float(measured.loc[case, quantity])
        rows.append((case, quantity, float(text), value, abs(value - float(text)) <= tolerance(text)))
    return pd.DataFrame(rows, columns=[published.index.name, "quantity", "published", "measured", "agrees"])


def law(rho: pd.Series) -> pd.Series:
    """The speedup that the paper's fit predicts from the mean absolute correlation."""
    fit = printed("regression").astype(float).loc["sqrt_rho"]
    return fit["slope"] * rho**0.5 + fit["intercept"]
