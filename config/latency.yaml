# Each route's latency over the last five minutes, every minute, whichever host served it.
kafka:
  bootstrap_servers: ${KAFKA_BOOTSTRAP:-localhost:9092}
pipelines:
  latency:
    input:
      topics: [requests]
      time: {field: at}
      fields: {route: string, status: int, took_ms: float}
    where: route <> '/healthz'
    group_by: [route]
    window: {type: sliding, size: 5m, slide: 1m}
    watermark: {delay: 10s}
    late: {policy: drop}
    aggregates:
      requests: count(*)
      error_share: count(*) FILTER (WHERE status >= 500) / count(*)
      # The estimate is within 1%, and its state stays small at any rate of requests.
      p99_ms: round(approx_percentile(took_ms, 0.99))
    output: {topic: latency-5m}
