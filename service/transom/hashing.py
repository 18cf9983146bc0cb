"""The one hash that is stored or routed by. Polars' own may change between its versions."""

import numpy as np
import polars as pl
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest


def stable_hash(values: pl.Series) -> NDArray[np.uint64]:
    """XXH3-64 of each value of a Binary column without nulls."""
    return np.fromiter(map(xxh3_64_intdigest, values.to_list()), dtype=np.uint64, count=len(values))
