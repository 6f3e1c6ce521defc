"""Produces and fetches with stubs generated from the proto files: grpc_client.py PROTO_DIR ADDRESS."""

import sys

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

sys.path.append(sys.argv[1])
messages = grpc.protos("minikafka/v1/log.proto")
services = grpc.services("minikafka/v1/minikafka.proto")
channel = grpc.insecure_channel(sys.argv[2], options=[("grpc.enable_http_proxy", 0)])
stub = services.MiniKafkaStub(channel)


def write(value, request_id=0):
    return messages.ProduceRequest(topic="t", records=[messages.Record(value=value)], request_id=request_id)


assert "minikafka.v1.MiniKafka" in ProtoReflectionDescriptorDatabase(channel).get_services()
health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
assert health.status == health_pb2.HealthCheckResponse.SERVING

assert stub.Produce(write(b"one")).base_offset == 0
answers = stub.ProduceStream(iter([write(b"two", 2), write(b"three", 3)]))
assert {answer.request_id: answer.base_offset for answer in answers} == {2: 1, 3: 2}
assert [record.value for record in stub.Fetch(messages.FetchRequest(topic="t", offset=2)).records] == [b"three"]

following = stub.FetchStream(messages.FetchRequest(topic="t", offset=3), timeout=60)
stub.Produce(write(b"four"))
assert next(following).records[0].value == b"four"
following.cancel()

try:
    stub.Fetch(messages.FetchRequest(topic="t", offset=99))
    sys.exit("an offset out of range was accepted")
except grpc.RpcError as error:
    assert error.code() == grpc.StatusCode.OUT_OF_RANGE

transactions = grpc.protos("minikafka/v1/transactions.proto")
producer = stub.InitTransactions(transactions.InitTransactionsRequest(transactional_id="python"))
for value, commit in [(b"aborted", False), (b"committed", True)]:
    records = [messages.Record(value=value)]
    stub.Produce(messages.ProduceRequest(topic="t", partition=0, records=records, producer=producer, sequence=0))
    producer = stub.EndTransaction(transactions.EndTransactionRequest(producer=producer, commit=commit))
fetched = stub.Fetch(messages.FetchRequest(topic="t", offset=4))
assert ([record.value for record in fetched.records], fetched.last_stable_offset) == ([b"committed"], 8)
