"""Lets a worker read feedkit's queue although its Celery app names Redis keys in its own way.

Callers don't know the app's transport options, so feedkit's queue always has kombu's default keys. Celery runs this
module's step in the worker's main process, each time it connects to the broker.
"""

from __future__ import annotations

from typing import Any

import kombu
from celery import bootsteps

from feedkit.cluster.broker import QUEUE

# The transport options that decide which keys hold a queue, with kombu's defaults.
DEFAULT_KEYS = {"global_keyprefix": "", "sep": "\x06\x16", "priority_steps": [0, 3, 6, 9]}


class DefaultKeysStep(bootsteps.ConsumerStep):  # type: ignore[misc]
    """Moves feedkit's queue to a second channel of the worker's connection. Celery's loop serves both channels."""

    requires = ("celery.worker.consumer.tasks:Tasks",)

    def start(self, worker: Any) -> None:
        connection, app_consumer = worker.connection, worker.task_consumer
        if connection.transport.driver_type != "redis" or not DEFAULT_KEYS.keys() & connection.transport_options.keys():
            return
        channel = _channel_with_default_keys(connection)
        # kombu has only one channel of a connection restore the tasks of dead workers, and it may pick this one.
        channel.qos.restore_visible = app_consumer.channel.qos.restore_visible
        consumer = kombu.Consumer(channel, [QUEUE], on_message=worker.create_task_handler(), accept=["json"])
        self.consumers = [consumer]

        set_app_prefetch = worker.qos.callback

        def set_prefetch(prefetch_count: int) -> None:
            set_app_prefetch(prefetch_count=prefetch_count)
            consumer.qos(prefetch_count=prefetch_count)

        worker.qos.callback = set_prefetch  # Celery raises the count for each retry that waits for its time
        consumer.qos(prefetch_count=worker.qos.value)
        app_consumer.cancel_by_queue(QUEUE.name)
        consumer.consume()


def _channel_with_default_keys(connection: Any) -> Any:
    """A channel copies its connection's options when it is made."""
    app_options = connection.transport_options
    # Redis need not record which messages this channel holds, since callers send lost ones again.
    connection.transport_options = {**app_options, **DEFAULT_KEYS, "ack_emulation": False}
    try:
        return connection.channel()
    finally:
        connection.transport_options = app_options
