import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.source.SourceConnector;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;

/** A Connect source that writes 0, 1, 2 and so on to topic `numbers`, and resumes from its stored offset. */
public final class Numbers extends SourceConnector {
    private static final Map<String, String> SOURCE = Map.of("source", "numbers");

    @Override public String version() { return "1"; }
    @Override public void start(Map<String, String> settings) {}
    @Override public void stop() {}
    @Override public Class<? extends Task> taskClass() { return Counting.class; }
    @Override public List<Map<String, String>> taskConfigs(int count) { return List.of(Map.of()); }
    @Override public ConfigDef config() { return new ConfigDef(); }

    public static final class Counting extends SourceTask {
        private long next;

        @Override public String version() { return "1"; }
        @Override public void stop() {}

        @Override
        public void start(Map<String, String> settings) {
            Map<String, Object> stored = context.offsetStorageReader().offset(SOURCE);
            next = stored == null ? 0 : (Long) stored.get("last") + 1;
        }

        @Override
        public List<SourceRecord> poll() throws InterruptedException {
            Thread.sleep(20);
            long number = next++;
            return List.of(new SourceRecord(SOURCE, Map.of("last", number), "numbers", Schema.INT64_SCHEMA, number));
        }
    }
}
