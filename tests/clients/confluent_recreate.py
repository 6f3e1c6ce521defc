"""An idempotent producer writes on while its topic is deleted and made again."""

import sys

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

settings = {"bootstrap.servers": sys.argv[1], "log_level": 2}
admin = AdminClient(settings)
producer = Producer({**settings, "enable.idempotence": True})
errors = []
for life in ["first", "second"]:
    admin.create_topics([NewTopic("t", 1)])["t"].result()
    for number in range(20):
        value = f"{life}-{number}-" + "x" * 200
        producer.produce("t", value, on_delivery=lambda error, _: error and errors.append(error))
        assert producer.flush(60) == 0 and not errors, errors
    if life == "first":
        admin.delete_topics(["t"])["t"].result()
