import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;
import org.apache.kafka.common.config.ConfigDef;

/** Prints the default of each of Kafka's settings as a line of its files: Defaults broker|group. */
public class Defaults {
    public static void main(String[] arguments) throws ReflectiveOperationException {
        Object definitions = switch (arguments[0]) {
            case "broker" -> Class.forName("kafka.server.KafkaConfig").getMethod("configDef").invoke(null);
            case "group" -> Class.forName("org.apache.kafka.coordinator.group.GroupConfig").getField("CONFIG_DEF").get(null);
            default -> throw new IllegalArgumentException(arguments[0]);
        };
        for (Map.Entry<String, ConfigDef.ConfigKey> entry : new TreeMap<>(((ConfigDef) definitions).configKeys()).entrySet()) {
            Object value = entry.getValue().defaultValue;
            if (value != null && entry.getValue().hasDefault()) {
                System.out.println(entry.getKey() + "=" + text(value));
            }
        }
    }

    private static String text(Object value) {
        if (value instanceof List<?> items) {
            return items.stream().map(Defaults::text).collect(Collectors.joining(","));
        }
        return value instanceof Class<?> type ? type.getName() : value.toString();
    }
}
