"""What a worker shows of itself: metrics, health, status and logs."""

from transom.observe.routes import Queries, Reports
from transom.observe.server import serve

__all__ = ["Queries", "Reports", "serve"]
