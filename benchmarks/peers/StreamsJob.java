import com.fasterxml.jackson.annotation.JsonIgnoreProperties;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.module.blackbird.BlackbirdModule;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.time.Instant;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.DecoderFactory;
import org.apache.kafka.common.serialization.Deserializer;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.CloseOptions;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.*;
import org.apache.kafka.streams.processor.StateStore;
import org.apache.kafka.streams.state.SessionStore;
import org.apache.kafka.streams.state.WindowStore;

/** Tumbling, hopping and session windows in Kafka Streams. */
public final class StreamsJob {
    private static final ObjectMapper JSON = new ObjectMapper().registerModule(new BlackbirdModule());

    @JsonIgnoreProperties(ignoreUnknown = true)
    public static class Reading {
        public long ts;
        public long v;
        public String region;
    }

    /** Leaves the region undecoded, for the jobs that do not group by it. */
    @JsonIgnoreProperties(value = "region", ignoreUnknown = true)
    public static final class KeyedReading extends Reading {}

    @JsonIgnoreProperties(ignoreUnknown = true)
    public static final class Flight extends Reading {
        public void setScheduled(String text) {
            ts = Instant.parse(text).toEpochMilli();
        }

        public void setDistance(long miles) {
            v = miles;
        }
    }

    record Totals(long n, long total, long top) {
        static final Totals NONE = new Totals(0, 0, Long.MIN_VALUE);
        static final Serde<Totals> SERDE = Serdes.serdeFrom(
                (topic, t) -> t == null ? null : ByteBuffer.allocate(24).putLong(t.n).putLong(t.total).putLong(t.top).array(),
                (topic, bytes) -> bytes == null ? null : read(ByteBuffer.wrap(bytes)));

        static Totals read(ByteBuffer bytes) {
            return new Totals(bytes.getLong(), bytes.getLong(), bytes.getLong());
        }

        static Totals add(String key, Long v, Totals t) {
            return new Totals(t.n + 1, t.total + v, Math.max(t.top, v));
        }

        static Totals merge(String key, Totals a, Totals b) {
            return new Totals(a.n + b.n, a.total + b.total, Math.max(a.top, b.top));
        }
    }

    public static void main(String[] args) {
        Host.serve(StreamsJob::start);
    }

    private static AutoCloseable start(JsonNode job) {
        String groupBy = job.get("group_by").asText();
        var builder = new StreamsBuilder();
        var input = Consumed.with(Serdes.String(), Serdes.serdeFrom((topic, reading) -> null, decoder(job)))
                .withTimestampExtractor((record, streamTime) -> ((Reading) record.value()).ts);
        KStream<String, Reading> readings = builder.stream(job.get("input").asText(), input);
        if (!groupBy.equals("key")) readings = readings.selectKey((key, reading) -> reading.region);
        var groups = readings.mapValues(reading -> reading.v).groupByKey(Grouped.with(Serdes.String(), Serdes.Long()));

        boolean sessions = job.get("window").asText().equals("session");
        var windows = sessions ? sessions(groups, job) : timeWindows(groups, job);
        if (job.get("suppress").asBoolean()) {
            windows = windows.suppress(Suppressed.untilWindowCloses(Suppressed.BufferConfig.unbounded()));
        }
        // Here a session ends at its last record, and in the other engines one gap later.
        long gap = sessions ? job.get("size_ms").asLong() : 0;
        windows.toStream()
                .filter((window, totals) -> totals != null)
                .map((window, totals) -> KeyValue.pair(window.key(), row(groupBy, window, gap, totals)))
                .to(job.get("output").asText(), Produced.with(Serdes.String(), Serdes.String()));

        var streams = new KafkaStreams(builder.build(), new StreamsConfig(Host.properties(job)));
        streams.setUncaughtExceptionHandler(error -> {
            Host.fail(error);
            return null;
        });
        streams.start();
        return () -> streams.close(CloseOptions.groupMembershipOperation(CloseOptions.GroupMembershipOperation.LEAVE_GROUP));
    }

    private static KTable<Windowed<String>, Totals> timeWindows(KGroupedStream<String, Long> groups, JsonNode job) {
        var windows = TimeWindows.ofSizeAndGrace(duration(job, "size_ms"), duration(job, "delay_ms"));
        if (!job.get("slide_ms").isNull()) windows = windows.advanceBy(duration(job, "slide_ms"));
        return groups.windowedBy(windows)
                .emitStrategy(emitStrategy(job))
                .aggregate(() -> Totals.NONE, Totals::add, StreamsJob.<WindowStore<Bytes, byte[]>>store(job));
    }

    private static KTable<Windowed<String>, Totals> sessions(KGroupedStream<String, Long> groups, JsonNode job) {
        return groups.windowedBy(SessionWindows.ofInactivityGapAndGrace(duration(job, "size_ms"), duration(job, "delay_ms")))
                .emitStrategy(emitStrategy(job))
                .aggregate(() -> Totals.NONE, Totals::add, Totals::merge, StreamsJob.<SessionStore<Bytes, byte[]>>store(job));
    }

    private static <S extends StateStore> Materialized<String, Totals, S> store(JsonNode job) {
        return Materialized.<String, Totals, S>with(Serdes.String(), Totals.SERDE).withRetention(duration(job, "retention_ms"));
    }

    private static EmitStrategy emitStrategy(JsonNode job) {
        return job.get("suppress").asBoolean() ? EmitStrategy.onWindowUpdate() : EmitStrategy.onWindowClose();
    }

    private static Deserializer<Reading> decoder(JsonNode job) {
        String encoding = job.get("encoding").asText();
        boolean keyed = job.get("group_by").asText().equals("key");
        var json = JSON.readerFor(encoding.equals("iso") ? Flight.class : keyed ? KeyedReading.class : Reading.class);
        boolean avro = encoding.equals("avro");
        var reused = DecoderFactory.get().binaryDecoder(new byte[0], null);
        return (topic, bytes) -> {
            try {
                return avro ? readAvro(DecoderFactory.get().binaryDecoder(bytes, reused)) : json.readValue(bytes);
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        };
    }

    /** What a class generated from the schema does, less the fields that are not needed. */
    private static Reading readAvro(BinaryDecoder datum) throws IOException {
        var reading = new Reading();
        reading.ts = datum.readLong();
        reading.v = datum.readLong();
        return reading;
    }

    private static String row(String groupBy, Windowed<String> window, long gap, Totals totals) {
        return "{\"" + groupBy + "\":\"" + window.key() + "\",\"window_start\":" + window.window().start()
                + ",\"window_end\":" + (window.window().end() + gap)
                + ",\"n\":" + totals.n + ",\"total\":" + totals.total + ",\"top\":" + totals.top + "}";
    }

    private static Duration duration(JsonNode job, String name) {
        return Duration.ofMillis(job.get(name).asLong());
    }
}
