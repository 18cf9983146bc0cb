"""Every aggregate, as one algebra on columns: lift, merge, finish."""

from transom.aggregates.algebra import Algebra

__all__ = ["Algebra"]
