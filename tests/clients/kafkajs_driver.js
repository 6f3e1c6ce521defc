// The driver that tests/tests/outside/drivers.rs describes.
const readline = require("node:readline");
const { CompressionTypes, Kafka, logLevel } = require("kafkajs");

const [brokers, action, topic, argument] = process.argv.slice(2);
const connect = () => new Kafka({ brokers: brokers.split(","), logLevel: logLevel.NOTHING });

async function produce() {
  const producer = connect().producer();
  const compression = argument === "gzip" ? CompressionTypes.GZIP : CompressionTypes.None;
  const messages = [];
  // A retried send() skips brokers that have answered, even if they have since taken over another of its partitions.
  let sends = 0;
  await producer.connect();
  for await (const line of readline.createInterface({ input: process.stdin })[Symbol.asyncIterator]()) {
    if (messages.push({ key: line, value: line, partition: sends % 4 }) === 50) {
      sends += 1;
      await producer.send({ topic, compression, messages: messages.splice(0) });
    }
  }
  await producer.send({ topic, compression, messages });
  await producer.disconnect();
}

async function consume() {
  const consumer = connect().consumer({ groupId: argument });
  // KafkaJS can give up on a dead broker, and leaves starting over to the program.
  consumer.on(consumer.events.CRASH, ({ payload }) => payload.restart || consume());
  process.removeAllListeners("SIGTERM").on("SIGTERM", () => consumer.disconnect().then(() => process.exit()));
  await consumer.subscribe({ topics: [topic], fromBeginning: true });
  await consumer.run({ eachMessage: async ({ message }) => console.log(message.value.toString()) });
}

async function administer() {
  const admin = connect().admin();
  await admin.connect();
  if (action === "create") {
    await admin.createTopics({ topics: [{ topic, numPartitions: Number(argument) }] });
  } else {
    await admin.deleteTopics({ topics: [topic] });
  }
  await admin.disconnect();
}

(({ produce, consume })[action] ?? administer)();
