"""The driver that tests/tests/outside/drivers.rs describes."""

import signal
import sys

from confluent_kafka import Consumer, Producer
from confluent_kafka.admin import AdminClient, NewTopic

brokers, action, topic, argument = (sys.argv[1:] + [""])[:4]
settings = {"bootstrap.servers": brokers, "log_level": 2}

if action == "produce":
    errors = []
    producer = Producer({**settings, "compression.type": argument})
    for line in sys.stdin:
        producer.produce(topic, line.strip(), line.strip(), on_delivery=lambda error, _: error and errors.append(error))
    producer.flush()
    assert not errors, errors
elif action == "consume":
    stopping = []
    signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
    consumer = Consumer({**settings, "group.id": argument, "auto.offset.reset": "earliest"})
    consumer.subscribe([topic])
    while not stopping:
        message = consumer.poll(0.1)
        if message is not None and not message.error():
            print(message.value().decode(), flush=True)
    consumer.close()
elif action == "copy":
    producer = Producer({**settings, "transactional.id": "copier"})
    producer.init_transactions()
    consumer = Consumer({**settings, "group.id": "copier", "auto.offset.reset": "earliest",
                         "enable.auto.commit": False, "session.timeout.ms": 6000})
    consumer.subscribe([topic])
    while True:
        messages = [message for message in consumer.consume(50, 0.1) if not message.error()]
        if not messages:
            continue
        producer.begin_transaction()
        for message in messages:
            producer.produce(argument, message.value(), message.key())
        producer.send_offsets_to_transaction(consumer.position(consumer.assignment()), consumer.consumer_group_metadata())
        producer.commit_transaction()

        producer.begin_transaction()
        producer.produce(argument, "decoy")
        producer.flush()
        producer.abort_transaction()
else:
    admin = AdminClient(settings)
    done = admin.create_topics([NewTopic(topic, int(argument))]) if action == "create" else admin.delete_topics([topic])
    done[topic].result()
