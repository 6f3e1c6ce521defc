"""A record through Testcontainers' Kafka module for Python, in both of its modes: exchange.py IMAGE"""

import sys

from confluent_kafka import Consumer, Producer
from testcontainers.community.kafka import KafkaContainer

for mode, container in [("zookeeper", KafkaContainer(sys.argv[1])), ("kraft", KafkaContainer(sys.argv[1]).with_kraft())]:
    with container:
        brokers = {"bootstrap.servers": container.get_bootstrap_server()}
        producer = Producer(brokers)
        producer.produce("greetings", b"hello")
        assert producer.flush(30) == 0
        consumer = Consumer(brokers | {"group.id": "readers", "auto.offset.reset": "earliest"})
        consumer.subscribe(["greetings"])
        assert consumer.poll(30).value() == b"hello"
        consumer.close()
        producer.close()
    print(f"Python, {mode}: ok")
