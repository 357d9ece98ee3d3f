apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: retoma-processor
spec:
  scaleTargetRef: {name: retoma-processor}
  minReplicaCount: 2
  # RETOMA_PARTITIONS. Any more would have no partition.
  maxReplicaCount: 8
  triggers:
    # Not KEDA's Kafka scaler: positions are kept in PostgreSQL, so Kafka knows of no lag. Nor the count
    # of waiting processes: more processors do nothing for those whose destination is down.
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        query: sum(max by (type) (retoma_processes{state="processing"}))
        # For each processor: 60% of RETOMA_POOL_SIZE, of which one destination may fill 80%.
        threshold: "600"
