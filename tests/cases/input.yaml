# Records whose time or value is unusual.
name: one instant in any unit lands in one window
pipeline:
  input: {topics: [readings], time: {field: t}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 0}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send:
      - {key: x, value: {t: 1700000040, n: 1}}
      - {key: x, value: {t: 1700000040000, n: 1}}
      - {key: x, value: {t: 1700000040000000, n: 1}}
      - {key: x, value: {t: 1700000040000000000, n: 1}}
      - {key: x, value: {t: 1700000040.5, n: 1}}
      - {key: x, value: {t: "1700000040", n: 1}}
      - {key: x, value: {t: "2023-11-14T22:14:00Z", n: 1}}
  - finish: true
  - expect: [{window_start: "2023-11-14T22:14:00Z", sum: 7}]
  - expect_dead_letters: []
---
name: a record with no time is rejected, and nothing lands in 1969 or 1970
pipeline:
  input: {topics: [readings], time: {field: t}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 0}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send:
      - {key: x, value: {t: 1700000040, n: 3}}
      - {key: x, value: {t: null, n: 70}}
      - {key: x, value: {t: "", n: 70}}
      - {key: x, value: {t: true, n: 70}}
      - {key: x, value: {t: 12, n: 70}}
  - send: [{key: x, value: {}}]
  - send: [{key: x, value: {t: 1700000041, n: 5}}]
  - expect_dead_letters: [bad_time, bad_time, bad_time, bad_time, bad_time]
  - finish: true
  - expect: [{sum: 8}]
---
name: one record from a far future closes nothing, before or after a restart
pipeline:
  input: {topics: [readings], time: {field: t}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 0}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
clock: 1700000050000
steps:
  - send:
      - {key: x, value: {t: 1700000041, n: 3}}
      - {key: x, value: {t: "2099-01-01T00:00:00Z", n: 70}}
      - {key: x, value: {t: 1700000042, n: 5}}
  - restart: lose_disk
  - send: [{key: x, value: {t: 1700000043, n: 9}}]
  - expect_dead_letters: [future]
  - expect: []
  - finish: true
  - expect: [{sum: 17}]
---
name: values that are no object do not disturb their neighbours
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: int}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 0}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send: [{key: x, value: {t: 1, n: 3}}]
  - send:
      - {key: x, value: null}
      - {key: x, raw: ""}
      - {key: x, raw: "null"}
      - {key: x, value: []}
      - {key: x, raw: '{"t": 1}{"t": 2}'}
  - send:
      - {key: x, value: {t: 2, n: 5}}
      - {key: null, value: {t: 3, n: 70}}
  - expect_dead_letters: [decode, decode, decode, decode, no_key]
  - finish: true
  - expect: [{sum: 8}]
---
name: a decimal keeps digits that a float would lose
pipeline:
  input: {topics: [readings], time: {field: t, unit: s}, fields: {n: "decimal(20,2)"}}
  window: {type: tumbling, size: 1m}
  watermark: {delay: 0}
  aggregates: {sum: sum(n)}
  output: {topic: sums}
steps:
  - send:
      - {key: x, value: {t: 1, n: 12345678901234567.01}}
      - {key: x, value: {t: 2, n: 0.10}}
      - {key: x, value: {t: 3, n: 0.001}}
  - expect_dead_letters: [bad_field]
  - finish: true
  - expect: [{sum: 12345678901234567.11}]
