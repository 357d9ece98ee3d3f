apiVersion: apps/v1
kind: Deployment
metadata:
  name: retoma-processor
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: processor}
  template:
    metadata:
      labels: {app.kubernetes.io/component: processor}
    spec:
      # The longest step's time-out, and 50 s.
      terminationGracePeriodSeconds: 200
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: processor}
      containers:
        - name: retoma
          args: [run, processor, --port, "8080"]
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: retoma-processor
spec:
  maxUnavailable: 1
  # While a server is away no pod is ready, and that must not hold up the draining of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: processor}
