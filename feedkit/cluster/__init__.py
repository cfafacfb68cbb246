"""All that knows Celery, and the move of a catalog to PostgreSQL. It needs the extra `cluster`."""

from feedkit.cluster.move import migrate
from feedkit.cluster.worker import register, worker_app

__all__ = ["migrate", "register", "worker_app"]
