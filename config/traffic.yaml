# Each site's traffic, from the last few seconds to all time. The record key is the site.
# Ask with `transom query --key shop --last 15m --step 1m`.
kafka:
  bootstrap_servers: ${KAFKA_BOOTSTRAP:-localhost:9092}
pipelines:
  traffic:
    input:
      topics: [requests]
      time: {field: at}
      fields: {path: string, status: int, bytes: int}
    window:
      type: wheel
      retain: {1m: 1d}    # yesterday by the minute; by default only the last hour
      emit_levels: [1h]   # closed hours also go to the output
    watermark: {delay: 5s}
    aggregates:
      requests: count(*)
      errors: count(*) FILTER (WHERE status >= 500)
      sent: sum(bytes)
      busiest: top_k(path, 1)
    output: {topic: traffic-hourly}
