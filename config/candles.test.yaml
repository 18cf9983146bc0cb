name: open and close follow the time of a trade, not its arrival
config: candles.yaml
partitions: 4
clock: 2025-02-03T14:32:00Z
steps:
  - send:
      - {key: ABC, value: {at: "2025-02-03T14:30:01Z", price: 101, size: 1}}
      - {key: ABC, value: {at: "2025-02-03T14:30:00Z", price: 100.5, size: 2}}
      - {key: ABC, value: {at: "2025-02-03T14:30:59Z", price: 99.25, size: 4}}
      - {key: ABC, value: {at: "2025-02-03T14:31:01Z", price: 98, size: 1}}
      - {key: ABC, value: {at: "2025-02-03T14:30:58Z", price: 104, size: 1}}
  - expect: []
  - send: [{key: ABC, value: {at: "2025-02-03T14:31:02Z", price: 98, size: 1}}]
  - expect:
      - {key: ABC, open: 100.5, high: 104, low: 99.25, close: 99.25, volume: 8, vwap: 100.375}
