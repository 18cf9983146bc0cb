import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.HashMap;
import java.util.Map;

/** Runs one job at a time. A line of input is a job as JSON, or "stop"; each is answered when done. */
final class Host {
    interface Starter {
        AutoCloseable start(JsonNode job) throws Exception;
    }

    static void serve(Starter starter) {
        PrintStream answers = System.out;
        System.setOut(System.err);
        try (var lines = new BufferedReader(new InputStreamReader(System.in))) {
            AutoCloseable running = null;
            for (String line; (line = lines.readLine()) != null; ) {
                if (running != null) running.close();
                running = line.equals("stop") ? null : starter.start(new ObjectMapper().readTree(line));
                answers.println("done");
            }
        } catch (Throwable error) {
            fail(error);
        }
        Runtime.getRuntime().halt(0);
    }

    static Map<String, String> properties(JsonNode job) {
        var properties = new HashMap<String, String>();
        job.get("properties").properties().forEach(each -> properties.put(each.getKey(), each.getValue().asText()));
        return properties;
    }

    static void fail(Throwable error) {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
    }
}
