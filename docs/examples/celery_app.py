"""Downloads on your own Celery app's workers: celery -A celery_app worker"""

import celery

import feedkit
import feedkit.cluster

manager = feedkit.DownloadManager.from_config("feedkit.toml")
app = celery.Celery("shop", broker=manager.broker)
feedkit.cluster.register(app, manager)
