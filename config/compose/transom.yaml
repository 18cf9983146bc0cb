# What the two workers of docker-compose.yml run, over the generator's orders.
kafka:
  bootstrap_servers: kafka:9094
schema_registry:
  url: http://registry:8081
http:
  token: ${TRANSOM_TOKEN:-transom}
  advertise: http://${HOSTNAME:-localhost}:9464

pipelines:
  # Each shop's revenue, every ten seconds.
  revenue:
    input: &orders
      topics: [orders]
      time: {field: ts}
      fields: {price: "decimal(9,2)", qty: int}
    derive: {gross: price * qty}
    where: qty > 0
    window: {type: tumbling, size: 10s}
    watermark: {delay: 2s}
    aggregates:
      orders: count(*)
      revenue: sum(gross)
    output: {topic: revenue-10s}

  # The three best shops of the last minute, in Avro.
  leaders:
    input: *orders
    window: {type: sliding, size: 1m, slide: 10s}
    watermark: {delay: 2s}
    aggregates:
      revenue: sum(price * qty)
    top: {n: 3, by: revenue}
    output: {topic: leaders, format: avro}

  # Any range of time, on request: see the chart on the status page.
  history:
    input: *orders
    window: {type: wheel}
    watermark: {delay: 2s}
    aggregates:
      orders: count(*)
      revenue: sum(price * qty)
