from feedkit.cluster.worker import migrate, register, worker_app

__all__ = ["migrate", "register", "worker_app"]
