import com.fasterxml.jackson.databind.JsonNode;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;

/** Runs the SQL that engines/flink.py writes. */
public final class FlinkJob {
    public static void main(String[] args) {
        Host.serve(FlinkJob::start);
    }

    private static AutoCloseable start(JsonNode job) {
        var tables = TableEnvironment.create(Configuration.fromMap(Host.properties(job)));
        job.get("tables").forEach(table -> tables.executeSql(table.asText()));
        var client = tables.executeSql(job.get("insert").asText()).getJobClient().orElseThrow();
        var stopping = new AtomicBoolean();
        var ended = client.getJobExecutionResult().exceptionally(error -> {
            if (!stopping.get()) Host.fail(error);
            return null;
        });
        return () -> {
            stopping.set(true);
            client.cancel();
            ended.get();
        };
    }
}
