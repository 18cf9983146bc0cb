name: one wheel answers for the last seconds, an old minute and all time
config: traffic.yaml
clock: 2025-06-03T00:00:00Z
steps:
  - send:
      - {key: shop, value: {at: "2025-06-02T09:15:10Z", path: /cart, status: 200, bytes: 100}}
      - {key: shop, value: {at: "2025-06-02T09:15:50Z", path: /cart, status: 503, bytes: 20}}
      - {key: blog, value: {at: "2025-06-02T12:30:00Z", path: /, status: 200, bytes: 4000}}
      - {key: shop, value: {at: "2025-06-02T12:30:20Z", path: /, status: 200, bytes: 300}}
  - watermark: 2025-06-02T12:30:30Z
  - expect: [{key: shop, level: 1h, window_start: 2025-06-02T09:00:00Z, requests: 2, errors: 1}]
  - restart: lose_disk
  - query: {key: shop, last: 15s}
    answer: {exact: true, values: {requests: 1, sent: 300}}
  - query: {key: shop, from: 2025-06-02T09:15:00Z, to: 2025-06-02T09:16:00Z}
    answer: {exact: true, values: {requests: 2, errors: 1}}
  - query: {key: shop}
    answer: {values: {requests: 3, busiest: [{value: /cart, weight: 2}]}}
  - query: {}
    answer: {values: {requests: 4, sent: 4420}}
---
name: where the seconds are gone, the range widens to minutes and says so
config: traffic.yaml
clock: 2025-06-03T00:00:00Z
steps:
  - send:
      - {key: shop, value: {at: "2025-06-02T09:15:10Z", path: /, status: 200, bytes: 1}}
      - {key: shop, value: {at: "2025-06-02T09:15:50Z", path: /, status: 200, bytes: 2}}
  - watermark: 2025-06-02T09:30:30Z
  - query: {key: shop, last: 15m}
    answer: {from: 2025-06-02T09:15:00Z, to: 2025-06-02T09:30:30Z, exact: false, values: {sent: 3}}
