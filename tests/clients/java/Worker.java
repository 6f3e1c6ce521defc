import java.time.Duration;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** `Worker BROKERS TOPIC GROUP` prints each record once it is accepted. A value can ask for another verdict first. */
public final class Worker {
    private Worker() {}

    public static void main(String[] args) {
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", args[0], "group.id", args[2], "share.acknowledgement.mode", "explicit", "max.poll.records", 20);
        try (var consumer = new KafkaShareConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(args[1]));
            var renewed = new HashSet<String>();
            while (true) {
                var records = consumer.poll(Duration.ofMillis(500));
                var verdicts = new HashMap<String, AcknowledgeType>();
                for (var record : records) {
                    AcknowledgeType verdict = AcknowledgeType.ACCEPT;
                    if (record.value().startsWith("reject")) {
                        verdict = AcknowledgeType.REJECT;
                    } else if (record.value().startsWith("release") && record.deliveryCount().get() == 1) {
                        verdict = AcknowledgeType.RELEASE;
                    } else if (record.value().startsWith("renew") && renewed.add(record.value())) {
                        verdict = AcknowledgeType.RENEW;
                    }
                    verdicts.put(record.value(), verdict);
                    consumer.acknowledge(record, verdict);
                }
                boolean isSure = consumer.commitSync().values().stream().allMatch(Optional::isEmpty);
                verdicts.forEach((value, verdict) -> {
                    if (verdict == AcknowledgeType.ACCEPT) {
                        System.out.println((isSure ? "accepted " : "unsure ") + value);
                    }
                });
            }
        }
    }
}
