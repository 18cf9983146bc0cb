# Stands in for prom/prometheus: Debian's build, and BusyBox's wget for the health check.
FROM stand-in/debian
COPY prometheus /usr/bin/prometheus
COPY busybox/bin/busybox /usr/bin/wget
USER 65534
WORKDIR /tmp
CMD ["prometheus", "--config.file=/etc/prometheus/prometheus.yml", "--storage.tsdb.path=/tmp/data"]
