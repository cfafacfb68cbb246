"""A Flask app with one manager for all of its workers.

Run it with any WSGI server, for example: FEEDKIT_CONFIG=feedkit.toml gunicorn -w 4 flask_app:app
"""

import os

from flask import Flask, send_file

import feedkit

app = application = Flask(__name__)
manager = feedkit.DownloadManager.from_config(os.environ.get("FEEDKIT_CONFIG", "feedkit.toml"))


@app.post("/feeds/<feed_id>/download")
def fetch_now(feed_id):
    return manager.start_download(feed_id, force_download=True), 202


@app.delete("/feeds/<feed_id>/download")
def cancel(feed_id):
    return {"cancelled": manager.cancel_download(feed_id)}


@app.get("/feeds/<feed_id>")
def status(feed_id):
    return manager.status_download(feed_id)


@app.get("/feeds/<feed_id>/content")
def content(feed_id):
    return send_file(manager.get_feed(feed_id), "application/octet-stream")


@app.errorhandler(feedkit.FeedError)
def explain(error):
    code = {feedkit.UnknownFeed: 404, feedkit.DownloadStillRunning: 409}.get(type(error), 502)
    return {"error_code": error.code, "error_message": str(error)}, code
