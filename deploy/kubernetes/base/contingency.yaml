apiVersion: apps/v1
kind: Deployment
metadata:
  name: retoma-contingency
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: contingency}
  template:
    metadata:
      labels: {app.kubernetes.io/component: contingency}
    spec:
      terminationGracePeriodSeconds: 100
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: contingency}
      containers:
        - name: retoma
          args: [run, contingency, --port, "8080"]
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: retoma-contingency
spec:
  maxUnavailable: 1
  # While a server is away no pod is ready, and that must not hold up the draining of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: contingency}
