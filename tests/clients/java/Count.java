import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.state.Stores;

/** `Count BROKERS STATE_DIR GUARANTEE PROTOCOL` counts the values of topic `words` into `counts`, through a repartition and a versioned store. */
public final class Count {
    private Count() {}

    public static void main(String[] args) {
        Properties settings = new Properties();
        settings.put("application.id", "count");
        settings.put("bootstrap.servers", args[0]);
        settings.put("state.dir", args[1]);
        settings.put("processing.guarantee", args[2]);
        settings.put("group.protocol", args[3]);
        settings.put("commit.interval.ms", "100");
        settings.put("default.key.serde", Serdes.StringSerde.class.getName());
        settings.put("default.value.serde", Serdes.StringSerde.class.getName());

        StreamsBuilder builder = new StreamsBuilder();
        builder.<String, String>stream("words")
            .groupBy((key, word) -> word)
            .count(Materialized.as(Stores.persistentVersionedKeyValueStore("store", Duration.ofHours(1))))
            .toStream()
            .mapValues((word, count) -> word + "=" + count)
            .to("counts");
        new KafkaStreams(builder.build(), settings).start();
    }
}
