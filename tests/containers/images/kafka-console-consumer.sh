#!/bin/sh
exec java -Dorg.slf4j.simpleLogger.defaultLogLevel=warn org.apache.kafka.tools.consumer.ConsoleConsumer "$@"
