# What the wall clock may do to a watermark. Records give their time `t` in seconds; results give theirs in milliseconds.
name: an empty partition stops holding windows back after the timeout
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 0, idle_timeout: 10s}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
partitions: 2
steps:
  - send: [{key: x, value: {t: 5, n: 3}, partition: 1}]
  - wait: 6s
  - send: [{key: x, value: {t: 70, n: 0}, partition: 1}]
  - wait: 3999ms
  - expect: []
  - wait: 1ms
  - expect: [{sum: 3}]
---
name: an idle partition follows the active ones and goes no further
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 0, idle_timeout: 10s}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
partitions: 2
steps:
  - wait: 10s
  - send:
      - {key: x, value: {t: 5, n: 3}, partition: 1}
      - {key: x, value: {t: 70, n: 0}, partition: 1}
  - expect: [{sum: 3}]
  - send:
      - {key: y, value: {t: 59, n: 70}, partition: 0}
      - {key: y, value: {t: 61, n: 5}, partition: 0}
  - expect_dead_letters: [late]
  - finish: true
  - expect:
      - {key: x, sum: 0}
      - {key: y, sum: 5}
---
name: records that do not raise a partition's time do not keep it active
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 0, idle_timeout: 10s}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
partitions: 2
steps:
  - send: [{key: y, value: {t: 30, n: 5}, partition: 0}]
  - wait: 8s
  - send: [{key: y, raw: garbage, partition: 0}, {key: y, value: null, partition: 0}]
  - send:
      - {key: y, value: {t: 20, n: 9}, partition: 0}
      - {key: x, value: {t: 60, n: 0}, partition: 1}
  - expect: []
  - wait: 2s
  - expect: [{key: y, sum: 14}]
  - expect_dead_letters: [decode]
---
name: when all is quiet, event time runs on with the wall clock
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 5s, idle_timeout: 10s}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send: [{key: x, value: {t: 20, n: 3}}]
  - wait: 44999ms
  - expect: []
  - wait: 1ms
  - expect: [{sum: 3}]
---
name: quiet time does not begin to count before the timeout has passed
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 0, idle_timeout: 2m}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send: [{key: x, value: {t: 59, n: 3}}]
  - wait: 119s
  - expect: []
  - wait: 1s
  - expect: [{sum: 3}]
---
name: quiet time is added once, however often it is looked at
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 0, idle_timeout: 10s}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send: [{key: x, value: {t: 0, n: 3}}]
  - wait: 20s
  - wait: 20s
  - restart: lose_disk
  - wait: 19s
  - expect: []
  - wait: 1s
  - expect: [{sum: 3}]
---
name: an accepted record starts the quiet time again
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 0, idle_timeout: 10s}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send: [{key: x, value: {t: 30, n: 3}}]
  - wait: 25s
  - send: [{key: x, value: {t: 29, n: 5}}]
  - wait: 29s
  - expect: []
  - wait: 1s
  - expect: [{sum: 8}]
---
name: quiet time never carries the watermark past now less the delay
pipeline:
  input: {topics: [readings], time: {field: t, unit: s, max_future: never}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 20s, idle_timeout: 10s}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
clock: 10000
steps:
  - send: [{key: x, value: {t: 50, n: 3}}]
  - wait: 69s
  - expect: []
  - wait: 1s
  - expect: [{sum: 3}]
---
name: a watermark that idleness raised survives a lost disk
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 0, idle_timeout: 10s}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send: [{key: x, value: {t: 5, n: 3}}]
  - wait: 1m
  - expect: [{sum: 3}]
  - restart: lose_disk
  - send: [{key: x, value: {t: 6, n: 70}}]
  - expect_dead_letters: [late]
  - finish: true
  - expect: []
---
name: with idle_timeout never, only records close windows
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 0, idle_timeout: never}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send: [{key: x, value: {t: 5, n: 3}}]
  - wait: 30d
  - expect: []
  - send:
      - {key: x, value: {t: 6, n: 5}}
      - {key: x, value: {t: 60, n: 0}}
  - expect: [{sum: 8}]
---
name: idleness closes the windows of a regrouped pipeline too
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 0, idle_timeout: 10s}
  group_by: []
  aggregates: {sum: sum(n)}
  output: {topic: sums}
partitions: 3
steps:
  - send:
      - {key: x, value: {t: 5, n: 3}, partition: 0}
      - {key: y, value: {t: 6, n: 5}, partition: 2}
  - wait: 53s
  - expect: []
  - wait: 1s
  - expect: [{sum: 8}]
---
name: flush_when_idle ends open sessions and leaves the watermark alone
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: session, gap: 1m, flush_when_idle: 3s}
  watermark: {delay: 0}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send: [{key: x, value: {t: 100, n: 3}}]
  - wait: 2s
  - send: [{key: y, value: {t: 101, n: 5}}]
  - wait: 2s
  - expect: []
  - wait: 1s
  - expect:
      - {key: x, sum: 3}
      - {key: y, sum: 5}
  - send: [{key: x, value: {t: 102, n: 9}}]
  - expect_dead_letters: []
  - finish: true
  - expect: [{key: x, window_start: 102000, sum: 9}]
---
name: ingest time is the clock when a record is read
pipeline:
  input: {topics: [readings], time: ingest, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
clock: 2024-02-29T08:00:10Z
steps:
  - send: [{key: x, value: {n: 3}}]
  - wait: 20s
  - send: [{key: x, value: {n: 5}}]
  - wait: 1m
  - expect: [{window_start: "2024-02-29T08:00:00Z", sum: 8}]
