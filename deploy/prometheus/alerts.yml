# Alert rules for Prometheus. They expect every service to be scraped under a job whose name begins with "retoma".
groups:
  - name: retoma
    rules:
      - alert: RetomaServiceDown
        expr: up{job=~"retoma.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} does not answer."
      - alert: RetomaNotConnected
        expr: retoma_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} is waiting for {{ $labels.to }}. Run `retoma doctor`."
      - alert: RetomaProjectionBehind
        expr: max by (topic) (retoma_projection_lag_records) > 10000
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.topic }} table is {{ $value }} records behind the log. Check its service, or add one."
      - alert: RetomaProcessWaitsLong
        # Raise the limit for a type that waits for signals or sleeps on purpose.
        expr: max by (type) (retoma_oldest_waiting_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A waiting {{ $labels.type }} process is {{ $value | humanizeDuration }} old."
      - alert: RetomaProcessParked
        expr: max by (type) (retoma_processes{state="parked"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} {{ $labels.type }} processes need a person. See `retoma processes list --status parked`."
      - alert: RetomaStepFails
        expr: >
          sum by (type, step) (rate(retoma_attempts_total{outcome="SubProcessFailed"}[10m]))
          / sum by (type, step) (rate(retoma_attempts_total[10m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the attempts of {{ $labels.type }}/{{ $labels.step }} fail."
      - alert: RetomaDestinationDown
        expr: max by (destination) (retoma_destination_down) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.destination }} is down. Its processes wait, and resume when it answers."
      - alert: RetomaPendencyGivenUp
        expr: sum(increase(retoma_pendency_giveups_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "An enrolment was given up. See `retoma pendencies list`."
      - alert: RetomaRemovalOverdue
        expr: max(retoma_pendencies{state="overdue_removals"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} removals are unconfirmed, so someone may still open a door."
      - alert: RetomaGatewayOffline
        expr: max(retoma_gateways_offline) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} gateways are offline."
      - alert: RetomaRecordSetAside
        expr: sum by (transport) (increase(retoma_set_aside_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.transport }} message could not be read. See GET /v1/set-aside."
