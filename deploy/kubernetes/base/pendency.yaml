apiVersion: apps/v1
kind: Deployment
metadata:
  name: retoma-pendency
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: pendency}
  template:
    metadata:
      labels: {app.kubernetes.io/component: pendency}
    spec:
      terminationGracePeriodSeconds: 100
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: pendency}
      containers:
        - name: retoma
          args: [run, pendency, --port, "8080"]
          env:
            - name: RETOMA_MQTT_URL
              valueFrom:
                secretKeyRef: {name: retoma, key: RETOMA_MQTT_URL}
          resources:
            requests: {cpu: 250m, memory: 192Mi}
            limits: {memory: 1Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: retoma-pendency
spec:
  maxUnavailable: 1
  # While a server is away no pod is ready, and that must not hold up the draining of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: pendency}
