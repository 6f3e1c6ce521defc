import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.testcontainers.kafka.ConfluentKafkaContainer;
import org.testcontainers.kafka.KafkaContainer;
import org.testcontainers.utility.DockerImageName;

/** A transaction through each of Testcontainers' Kafka modules for Java: Exchange IMAGE */
public class Exchange {
    static void exchange(String module, String brokers) {
        Map<String, Object> writing = Map.of("bootstrap.servers", brokers, "transactional.id", "writer");
        try (var producer = new KafkaProducer<>(writing, new StringSerializer(), new StringSerializer())) {
            producer.initTransactions();
            producer.beginTransaction();
            producer.send(new ProducerRecord<>("greetings", "hello"));
            producer.commitTransaction();
        }
        Map<String, Object> reading =
                Map.of("bootstrap.servers", brokers, "group.id", "readers", "auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(reading, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of("greetings"));
            String value = consumer.poll(Duration.ofSeconds(30)).iterator().next().value();
            if (!value.equals("hello")) throw new AssertionError(value);
        }
        System.out.println("Java, " + module + ": ok");
    }

    public static void main(String[] arguments) {
        var image = DockerImageName.parse(arguments[0]);
        try (var kafka = new KafkaContainer(image.asCompatibleSubstituteFor("apache/kafka"))) {
            kafka.start();
            exchange("Apache", kafka.getBootstrapServers());
        }
        try (var kafka = new ConfluentKafkaContainer(image.asCompatibleSubstituteFor("confluentinc/cp-kafka"))) {
            kafka.start();
            exchange("Confluent", kafka.getBootstrapServers());
        }
    }
}
