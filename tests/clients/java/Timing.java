import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Timing BROKERS TOPIC PID: prints the milliseconds to a new group's first record, then the write pause after killing PID. */
public final class Timing {
    private Timing() {}

    public static void main(String[] args) throws Exception {
        long firstRecord = 0;
        // The first round warms this JVM up, and has the offsets topic made.
        for (String group : List.of("warm", "timed")) {
            Map<String, Object> settings = Map.of("bootstrap.servers", args[0], "group.id", group, "auto.offset.reset", "earliest");
            try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
                long started = System.nanoTime();
                consumer.subscribe(List.of(args[1]));
                consumer.poll(Duration.ofMinutes(1)).iterator().next();
                firstRecord = System.nanoTime() - started;
            }
        }
        long longest = 0;
        try (var producer = new KafkaProducer<>(Map.<String, Object>of("bootstrap.servers", args[0]), new StringSerializer(), new StringSerializer())) {
            for (int number = 0; number < 100; number++) {
                if (number == 50) {
                    ProcessHandle.of(Long.parseLong(args[2])).orElseThrow().destroyForcibly();
                }
                long started = System.nanoTime();
                producer.send(new ProducerRecord<>(args[1], "x")).get();
                longest = number < 50 ? 0 : Math.max(longest, System.nanoTime() - started);
            }
        }
        System.out.println(firstRecord / 1e6 + " " + longest / 1e6);
    }
}
