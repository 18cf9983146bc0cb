kafka:
  bootstrap_servers: kafka:9092
pipelines: |
  revenue:
    input:
      topics: [orders]
      time: {field: ts}
      fields: {price: "decimal(9,2)", qty: int}
    derive: {gross: price * qty, double: gross * 2}
    window: {type: tumbling, size: 1m}
    watermark: {delay: 5s}
    aggregates: {revenue: sum(gross), doubled: sum(double)}
    top: {n: 3, by: revenue}
    output: {topic: revenue-1m}
