name: a route's requests from all hosts meet in one row, and leave it after five minutes
config: latency.yaml
partitions: 2
clock: 2025-07-01T10:10:00Z
steps:
  - send:
      - {key: web1, partition: 0, value: {at: "2025-07-01T10:00:05Z", route: /pay, status: 200, took_ms: 8}}
      - {key: web2, partition: 1, value: {at: "2025-07-01T10:00:20Z", route: /pay, status: 503, took_ms: 40}}
      - {key: web2, partition: 1, value: {at: "2025-07-01T10:00:30Z", route: /pay, status: 200, took_ms: 40}}
      - {key: web1, partition: 0, value: {at: "2025-07-01T10:00:40Z", route: /healthz, status: 200, took_ms: 1}}
      - {key: web1, partition: 0, value: {at: "2025-07-01T10:04:00Z", route: /pay, status: 200, took_ms: 12}}
  - expect: []
  - watermark: 2025-07-01T10:06:00Z
  - expect:
      - {route: /pay, window_end: "2025-07-01T10:01:00Z", requests: 3, p99_ms: 40}
      - {route: /pay, window_end: "2025-07-01T10:02:00Z", requests: 3}
      - {route: /pay, window_end: "2025-07-01T10:03:00Z", requests: 3}
      - {route: /pay, window_end: "2025-07-01T10:04:00Z", requests: 3}
      - {route: /pay, window_end: "2025-07-01T10:05:00Z", requests: 4, error_share: 0.25, p99_ms: 40}
      - {route: /pay, window_end: "2025-07-01T10:06:00Z", requests: 1, error_share: 0, p99_ms: 12}
