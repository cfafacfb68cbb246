"""A Flask app with one manager for all of its workers.

Run it with any WSGI server, for example: FEEDKIT_CONFIG=feedkit.toml gunicorn -w 4 flask_app:app
"""

import os

from flask import Flask, send_file

import feedkit

app = application = Flask(__name__)
app.config["FEED_WAIT"] = 5  # seconds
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
    """If the download fails or takes long, answers with the newest stored version."""
    stream = manager.get_feed(feed_id, wait=app.config["FEED_WAIT"], stale_ok=True)
    response = send_file(stream, "application/octet-stream")
    if stream.error:
        response.headers["Feed-Error"] = stream.error.code
    return response


@app.errorhandler(feedkit.FeedError)
def explain(error):
    code = {feedkit.UnknownFeed: 404, feedkit.DownloadStillRunning: 409}.get(type(error), 502)
    return {"error_code": error.code, "error_message": str(error)}, code
