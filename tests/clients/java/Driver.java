import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Optional;
import java.util.Properties;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The driver that tests/tests/outside/drivers.rs describes. -Dkafka.KEY=VALUE sets a client property. */
public final class Driver {
    private Driver() {}

    public static void main(String[] args) throws Exception {
        Properties settings = new Properties();
        settings.put("bootstrap.servers", args[0]);
        for (String key : System.getProperties().stringPropertyNames()) {
            if (key.startsWith("kafka.")) {
                settings.put(key.substring("kafka.".length()), System.getProperty(key));
            }
        }
        switch (args[1]) {
            case "produce" -> produce(settings, args[2], args[3]);
            case "consume" -> consume(settings, args[2], args[3]);
            case "copy" -> copy(settings, args[2], args[3]);
            default -> administer(settings, args);
        }
    }

    private static void administer(Properties settings, String[] args) throws Exception {
        try (Admin admin = Admin.create(settings)) {
            if (args[1].equals("create")) {
                admin.createTopics(List.of(new NewTopic(args[2], Optional.of(Integer.valueOf(args[3])), Optional.empty()))).all().get();
            } else {
                admin.deleteTopics(List.of(args[2])).all().get();
            }
        }
    }

    private static void produce(Properties settings, String topic, String codec) throws Exception {
        settings.put("compression.type", codec);
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            new BufferedReader(new InputStreamReader(System.in)).lines().forEach(line ->
                producer.send(new ProducerRecord<>(topic, line, line), (stored, error) -> {
                    if (error != null) {
                        error.printStackTrace();
                        Runtime.getRuntime().halt(1);
                    }
                }));
        }
    }

    private static void copy(Properties settings, String source, String target) {
        settings.put("group.id", "copier");
        settings.put("transactional.id", "copier");
        settings.put("auto.offset.reset", "earliest");
        settings.put("enable.auto.commit", "false");
        settings.put("isolation.level", "read_committed");
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
             var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            producer.initTransactions();
            consumer.subscribe(List.of(source));
            while (true) {
                var records = consumer.poll(Duration.ofMillis(100));
                if (records.isEmpty()) {
                    continue;
                }
                var offsets = new HashMap<TopicPartition, OffsetAndMetadata>();
                producer.beginTransaction();
                for (var record : records) {
                    producer.send(new ProducerRecord<>(target, record.key(), record.value()));
                    offsets.put(new TopicPartition(source, record.partition()), new OffsetAndMetadata(record.offset() + 1));
                }
                producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
                producer.commitTransaction();

                producer.beginTransaction();
                producer.send(new ProducerRecord<>(target, "decoy"));
                producer.flush();
                producer.abortTransaction();
            }
        }
    }

    private static void consume(Properties settings, String topic, String group) {
        settings.put("group.id", group);
        settings.put("auto.offset.reset", "earliest");
        AtomicBoolean stopping = new AtomicBoolean();
        Thread main = Thread.currentThread();
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            stopping.set(true);
            try {
                main.join();
            } catch (InterruptedException interrupted) {
                Thread.currentThread().interrupt();
            }
        }));
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            while (!stopping.get()) {
                consumer.poll(Duration.ofMillis(100)).forEach(record -> System.out.println(record.value()));
            }
        }
    }
}
