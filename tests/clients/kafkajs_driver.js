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

async function copy() {
  const producer = connect().producer({ transactionalId: "copier", maxInFlightRequests: 1, idempotent: true });
  const consumer = connect().consumer({ groupId: "copier", sessionTimeout: 6000, heartbeatInterval: 1000 });
  const transact = async (partition, messages, finish) => {
    const transaction = await producer.transaction();
    await transaction.send({ topic: argument, messages: messages.map(({ key, value }) => ({ key, value, partition })) });
    await finish(transaction);
  };
  const giveUp = (error) => {
    console.error(error.message);
    process.exit(1);
  };
  await producer.connect();
  // KafkaJS does not ask for stable offsets, so an earlier run's transaction must end before it reads them.
  await transact(0, [{ value: "decoy" }], (transaction) => transaction.abort());
  let joins = 0;
  consumer.on(consumer.events.GROUP_JOIN, () => joins++ && giveUp(new Error("it joined again")));
  consumer.on(consumer.events.CRASH, ({ payload }) => giveUp(payload.error));
  await consumer.subscribe({ topics: [topic], fromBeginning: true });
  const eachBatch = async ({ batch: { partition, messages } }) => {
    await transact(partition, messages, async (transaction) => {
      const offset = String(Number(messages.at(-1).offset) + 1);
      await transaction.sendOffsets({ consumerGroupId: "copier", topics: [{ topic, partitions: [{ partition, offset }] }] });
      await transaction.commit();
    });
    await transact(partition, [{ value: "decoy" }], (transaction) => transaction.abort());
  };
  await consumer.run({ autoCommit: false, eachBatch: (payload) => eachBatch(payload).catch(giveUp) });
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

(({ produce, consume, copy })[action] ?? administer)();
