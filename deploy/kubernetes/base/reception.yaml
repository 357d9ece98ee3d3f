apiVersion: apps/v1
kind: Deployment
metadata:
  name: retoma-reception
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: reception}
  template:
    metadata:
      labels: {app.kubernetes.io/component: reception}
    spec:
      terminationGracePeriodSeconds: 100
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: reception}
      containers:
        - name: retoma
          args: [run, reception, --port, "8080"]
          env:
            - name: RETOMA_API_KEY
              valueFrom:
                secretKeyRef: {name: retoma, key: RETOMA_API_KEY}
          lifecycle:
            # Requests go on arriving until every node has heard that this pod is leaving.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 500m, memory: 384Mi}
            limits: {memory: 2Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: retoma-reception
spec:
  maxUnavailable: 1
  # While a server is away no pod is ready, and that must not hold up the draining of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: reception}
---
apiVersion: v1
kind: Service
metadata:
  name: retoma-reception
spec:
  selector: {app.kubernetes.io/component: reception}
  ports:
    - {name: http, port: 80, targetPort: http}
