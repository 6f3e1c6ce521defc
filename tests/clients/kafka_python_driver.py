"""The driver that tests/tests/outside/drivers.rs describes."""

import signal
import sys

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.admin import NewTopic

brokers, action, topic, argument = (sys.argv[1:] + [""])[:4]
servers = brokers.split(",")

if action == "produce":
    producer = KafkaProducer(bootstrap_servers=servers, compression_type=None if argument == "none" else argument)
    for sent in [producer.send(topic, line.strip(), line.strip()) for line in sys.stdin.buffer]:
        sent.get()
    producer.close()
elif action == "consume":
    stopping = []
    signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
    consumer = KafkaConsumer(topic, bootstrap_servers=servers, group_id=argument, auto_offset_reset="earliest")
    while not stopping:
        for records in consumer.poll(1000).values():
            print("\n".join(record.value.decode() for record in records), flush=True)
    consumer.close()
elif action == "create":
    KafkaAdminClient(bootstrap_servers=servers).create_topics([NewTopic(topic, int(argument), 3)])
else:
    KafkaAdminClient(bootstrap_servers=servers).delete_topics([topic])
