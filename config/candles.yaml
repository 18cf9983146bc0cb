# One-minute candles with the volume-weighted average price. The record key is the symbol.
kafka:
  bootstrap_servers: ${KAFKA_BOOTSTRAP:-localhost:9092}
pipelines:
  candles:
    input:
      topics: [trades]
      time: {field: at}
      fields: {price: "decimal(18,8)", size: "decimal(18,8)"}
    window: {type: tumbling, size: 1m}
    # A symbol is in one partition, so its candle need not wait for the others.
    watermark: {delay: 2s, scope: partition}
    aggregates:
      open: first(price)
      high: max(price)
      low: min(price)
      close: last(price)
      volume: sum(size)
      vwap: sum(price * size) / sum(size)
    output:
      topic: candles-1m
      updates: {topic: candles-1m-forming, every: 1s}
