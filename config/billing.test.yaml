name: the day on which clocks go forward is billed as 23 hours, to the cent
config: billing.yaml
clock: 2025-04-01T00:00:00Z
steps:
  - send:
      - {key: acme, value: {at: "2025-03-30T00:00:00+01:00", units: 3, unit_price: 0.1}}
      - {key: acme, value: {at: "2025-03-30T12:00:00+02:00", units: 500, unit_price: 0.1, trial: true}}
      - {key: acme, value: {at: "2025-03-31T00:10:00+02:00", units: 1, unit_price: 0.1}}
      - {key: acme, value: {at: "2025-03-30T23:59:59+02:00", units: 10, unit_price: 0.0125}}
  - expect: []
  - restart: lose_disk
  - send: [{key: acme, value: {at: "2025-03-31T00:15:00+02:00", units: 1, unit_price: 0.1}}]
  - expect:
      - key: acme
        window_start: 2025-03-29T23:00:00Z
        window_end: 2025-03-30T22:00:00Z
        units_used: 13
        amount: 0.43
---
name: usage that comes after its day was billed goes on the next invoice
config: billing.yaml
clock: 2025-06-04T00:00:00Z
steps:
  - send:
      - {key: acme, value: {at: "2025-06-02T09:00:00+02:00", units: 2, unit_price: 1}}
      - {key: acme, value: {at: "2025-06-03T09:00:00+02:00", units: 5, unit_price: 1}}
      - {key: acme, value: {at: "2025-06-02T18:00:00+02:00", units: 40, unit_price: 1}}
  - finish: true
  - expect:
      - {window_start: "2025-06-02T00:00:00+02:00", amount: 2}
      - {window_start: "2025-06-03T00:00:00+02:00", amount: 45}
  - expect_dead_letters: []
